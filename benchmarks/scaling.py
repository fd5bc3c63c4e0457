"""Each process's CPU time for a large window, as partitioners and workers are added.

It needs Apache Kafka, since the test cluster keeps too little, and Linux.
"""

import argparse
import os
import secrets
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, chain, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from redis import Redis
from tests.support.deployment import DEFAULTS, ROLES, Deployment, ServiceProcess

from benchmarks.pipeline import bare_rate
from benchmarks.services import ROWS_PER_BATCH, arrow_batches, zipf_events
from benchmarks.timing import print_table, seconds
from benchmarks.workloads import NETFLIX_SHAPE
from tensortide.errors import StoreUnavailableError
from tensortide_services.dev.redis_server import RedisServer

_PARTITIONS, _CLOSERS = 16, 4
# Two small windows load the kernels. The first large one brings most ids, and a Poisson search.
_SHARES = 400, 400, 1, 1
_WARM_WINDOWS, _IDLE_SECONDS = 2, 3
_STAGES = {
    "Wall of the solve": "solve",
    "Aggregator's index": "index CPU",
    "Its solve": "solve CPU",
    "Its commit": "commit CPU",
    "Its open log": "show CPU",
}
_DTD = {"loss": "gaussian", "solver": "dtd", "max_iters": 10, "tol": 0.0}
_MODELS = {"poisson": {}, "dtd": _DTD, "dtd-50": _DTD | {"rank": 50}}


class Stage(NamedTuple):
    """The end of a window."""

    windows: int
    gate: int
    """The offset, in every partition, up to which reading closes it."""
    events: int


class Source(NamedTuple):
    topic: str
    stages: list[Stage]


@contextmanager
def source_topic(options: argparse.Namespace) -> Iterator[Source]:
    """Each window ends with a few events of the next, which close it."""
    admin = AdminClient({"bootstrap.servers": options.kafka})
    kind = "arrow" if options.arrow else "json"
    topic = f"zipf-{kind}-{options.window_events}-{options.ids[0]}-{options.ids[1]}"
    sizes = [max(options.window_events // _PARTITIONS // share, 100) for share in _SHARES]
    runs = [
        ((window, size - _CLOSERS * bool(window)), (window + 1, _CLOSERS))
        for window, size in enumerate(sizes)
    ]
    per_message = ROWS_PER_BATCH if options.arrow else 1
    gates = accumulate(sum(-(-count // per_message) for _, count in pair) for pair in runs)
    events = accumulate(_PARTITIONS * size for size in sizes)
    stages = list(map(Stage, range(1, len(sizes) + 1), gates, events))
    try:
        if topic not in admin.list_topics(timeout=60).topics:
            admin.create_topics([NewTopic(topic, _PARTITIONS)])[topic].result()
            fill(topic, chain(*runs), options)
        yield Source(topic, stages)
    finally:
        if not options.keep_topic:
            admin.delete_topics([topic])[topic].result()


def fill(topic: str, runs: Iterable[tuple[int, int]], options: argparse.Namespace) -> None:
    """`runs` are a window and how many of its events each partition gets."""
    settings = {"queue.buffering.max.messages": 0, "linger.ms": 50, "enable.idempotence": True}
    producer = Producer({"bootstrap.servers": options.kafka, **settings})
    rng = np.random.default_rng(0)
    for (window, count), partition in product(runs, range(_PARTITIONS)):
        frame = zipf_events(rng, options.ids, np.full(count, window))
        lines = arrow_batches(frame) if options.arrow else frame.write_ndjson().encode().split()
        for line in lines:
            producer.produce(topic, line, None, partition)
        producer.flush()


def cpu_seconds(pid: int | None) -> float:
    """Of all its threads. The kernel's own counter is finer than /proc's ticks."""
    return time.clock_gettime((~pid << 3) | 2) if pid else np.nan


def peak_megabytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1000


def take_rounds(folder: Path) -> tuple[int, float, float]:
    """Their number, the sum of each round's slowest worker, and the mean worker's sum."""
    by_round, files = defaultdict(list), list(folder.glob("rounds-*"))
    for file in files:
        for name, taken in map(str.split, file.read_text().splitlines()):
            by_round[name].append(float(taken))
        file.unlink()
    total = sum(map(sum, by_round.values()))
    return len(by_round), sum(map(max, by_round.values())), total / max(1, len(files))


def spent(services: Deployment, servers: list[int | None], work: Callable[[], None]) -> tuple:
    """The wall time, and CPU seconds by role. The servers' have an empty name."""
    pids = {role: [each.pid for each in services.running[role]] for role in ROLES} | {"": servers}

    def reading() -> dict[str, np.ndarray]:
        return {role: np.array(list(map(cpu_seconds, own))) for role, own in pids.items()}

    before, wall = reading(), seconds(work)
    return wall, {role: now - before[role] for role, now in reading().items()}


def learn(services: Deployment, stage: Stage) -> None:
    def has_applied() -> bool:
        time.sleep(0.1)
        # A large commit keeps Redis busy.
        with suppress(StoreUnavailableError):
            if (counts := services.counts()).windows == stage.windows:
                assert counts.events == stage.events, counts
                connection = services.store.connection
                return not connection.redis.hexists(f"{connection.prefix}head", "upload")
        return False

    (services.folder / "gate").write_text(str(stage.gate))
    services.wait(has_applied, 3600)
    # For the aggregator to count the commit's time.
    time.sleep(0.1)


def measure(services: Deployment, stage: Stage, servers: list[int | None]) -> dict[str, object]:
    [aggregator] = services.running["aggregator"]

    def counters() -> np.ndarray:
        names = "epochs_total", "sent_bytes_total", "received_bytes_total"
        stages = (aggregator.metric("stage_seconds_sum", stage=each) for each in _STAGES.values())
        return np.array([*map(aggregator.metric, names), *stages])

    take_rounds(services.folder)
    before = counters()
    wall, cpu = spent(services, servers, lambda: learn(services, stage))
    epochs, sent, received, *stages = (counters() - before).tolist()
    rounds, slowest, computing = take_rounds(services.folder)
    transport = cpu["worker"].mean() - computing if rounds else 0
    peaks = {r: max((peak_megabytes(p.pid) for p in services.running[r]), default=0) for r in ROLES}
    return {
        **{role.title(): float(cpu[role].max(initial=0)) for role in ROLES},
        "All": float(sum(cpu[role].sum() for role in ROLES)),
        **dict(zip(("Redis", "Broker"), cpu[""].tolist(), strict=True)),
        "Critical path": float(cpu["aggregator"][0] + slowest + transport),
        "Rounds": rounds,
        "MB from the aggregator": round(sent / 1e6),
        "MB to it": round(received / 1e6),
        **{f"{role.title()} MB": peak for role, peak in peaks.items()},
        "Replays": round(epochs),
        "Wall": wall,
        **dict(zip(_STAGES, stages, strict=True)),
    }


def idle_cores(services: Deployment, servers: list[int | None]) -> dict[str, float]:
    time.sleep(_IDLE_SECONDS)
    wall, cpu = spent(services, servers, lambda: time.sleep(_IDLE_SECONDS))
    cores = {role: float(cpu[role].sum() / wall) for role in ROLES}
    return cores | {"Redis": cpu[""][0] / wall, "broker": cpu[""][1] / wall}


def run(options: argparse.Namespace, source: Source, case: str) -> Iterator[dict[str, object]]:
    model, history, partitioners, workers, *flags = case.split(",")
    tables = {
        "events": {"topics": [source.topic], "seen": None if history == "on" else []},
        "model": dict.fromkeys(DEFAULTS["model"]) | _MODELS[model],
        "pipeline": {"idle_timeout": 1e6, "local_below": 0},
        # Many processes share few cores here, so a heartbeat may be late.
        "kafka": {"session.timeout.ms": 30_000},
    }
    name = f"bench-{secrets.token_hex(4)}"
    with (
        tempfile.TemporaryDirectory() as temporary,
        RedisServer(folder := Path(temporary)) as redis,
    ):
        (folder / "gate").write_text("0")
        for flag in flags:
            (folder / flag).touch()
        with Deployment(folder, name, options.kafka, redis.url, False, **tables) as services:
            services.module = options.module
            # Forked processes start sooner, but share some memory.
            services.process_kind = services.process_kind if int(workers) else ServiceProcess
            readers = [services.start("partitioner") for _ in range(int(partitioners))]
            computers = [services.start("worker") for _ in range(int(workers))]
            for group, metric in [
                (readers, "source_partitions"),
                (computers, "assigned_partitions"),
            ]:
                services.wait(
                    lambda g=group, m=metric: time.sleep(1) or all(p.metric(m) for p in g), 900
                )
            services.start("aggregator")
            with Redis.from_url(redis.url) as client:
                servers = [client.info()["process_id"], options.broker_pid]
            learn(services, source.stages[_WARM_WINDOWS - 1])
            for number, stage in enumerate(source.stages[_WARM_WINDOWS:], 1):
                yield {"Case": case, "Window": number, **measure(services, stage, servers)}
            if options.idle:
                print(f"Cores that {case} uses when idle:", idle_cores(services, servers))
        admin = AdminClient({"bootstrap.servers": options.kafka})
        topics = [topic for topic in admin.list_topics().topics if topic.startswith(f"{name}.")]
        for deletion in admin.delete_topics(topics).values():
            deletion.result()


def print_bare_loop(options: argparse.Namespace, source: Source) -> None:
    events, began = options.window_events // 4, time.process_time()
    rate = bare_rate(options.kafka, events, source.topic, _PARTITIONS)
    cost = (time.process_time() - began) / events * 1e6
    print(f"Consuming and decoding alone: {rate:,.0f} events a second, at {cost:.2f} µs of CPU")


def default_cases() -> list[str]:
    sizes = "1,0", "4,4", "8,8"
    targets = [f"{m},{h},{n}" for m in ("poisson", "dtd") for h in ("on", "off") for n in sizes]
    nodes = [f"dtd,off,2,{workers}" for workers in (3, 6, 9, 12, 15)]
    return [*targets, *nodes, "dtd,off,4,4,credit", "dtd-50,off,2,1", "dtd-50,off,2,2"]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kafka", help="the broker's address")
    parser.add_argument("--broker-pid", type=int, help="to measure its CPU time too")
    parser.add_argument("--window-events", type=int, default=10_000_000)
    parser.add_argument("--ids", type=int, nargs=2, default=NETFLIX_SHAPE[:2])
    parser.add_argument("--arrow", action="store_true", help="send Arrow batches, not JSON")
    parser.add_argument("--cases", nargs="+", help="MODEL,HISTORY,PARTITIONERS,WORKERS[,credit]")
    parser.add_argument("--keep-topic", action="store_true", help="for the next run to use")
    parser.add_argument("--idle", action="store_true", help="also measure the idle services")
    parser.set_defaults(module="benchmarks.measured_services", cases=default_cases())
    options, _ = parser.parse_known_args(argv)
    if not options.kafka:
        return print("skipped: it needs --kafka")
    os.environ.update(NUMBA_NUM_THREADS="1", POLARS_MAX_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with source_topic(options) as source:
        if not options.arrow:
            print_bare_loop(options, source)
        rows = chain.from_iterable(run(options, source, case) for case in options.cases)
        first = next(rows)
        print_table(
            f"CPU seconds for a window of {options.window_events:,} events; each role's busiest",
            list(first),
            (list(row.values()) for row in chain([first], rows)),
        )


if __name__ == "__main__":
    main()
