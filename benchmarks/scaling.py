"""Each process's CPU time for a large window, as partitioners and workers are added.

It needs Apache Kafka, since the test cluster keeps too little, and Linux.
"""

import argparse
import os
import secrets
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from redis import Redis
from tests.support.deployment import DEFAULTS, ROLES, Deployment, ServiceProcess

from benchmarks.services import arrow_batches, by_role, zipf_events
from benchmarks.timing import print_table
from benchmarks.workloads import NETFLIX_SHAPE
from tensortide.errors import StoreUnavailableError
from tensortide_services.dev.redis_server import RedisServer

_PARTITIONS, _WARM_WINDOWS, _CLOSERS = 16, 2, 4
_IDLE_SECONDS = 5
_DTD = {"loss": "gaussian", "solver": "dtd", "max_iters": 10, "tol": 0.0}
_MODELS = {"poisson": {}, "dtd": _DTD, "dtd-50": _DTD | {"rank": 50}}


class Source(NamedTuple):
    topic: str
    gate: int
    """The offset, in every partition, at which the warm-up ends."""
    warm_events: int
    events: int


@contextmanager
def source_topic(options: argparse.Namespace) -> Iterator[Source]:
    """Two small windows to warm up on, the one to measure, and a few events that close it."""
    admin, topic = AdminClient({"bootstrap.servers": options.kafka}), f"zipf-{secrets.token_hex(4)}"
    admin.create_topics([NewTopic(topic, _PARTITIONS)])[topic].result()
    settings = {"queue.buffering.max.messages": 0, "linger.ms": 50, "enable.idempotence": True}
    producer = Producer({"bootstrap.servers": options.kafka, **settings})
    rng, each = np.random.default_rng(0), options.window_events // _PARTITIONS

    def send(window: int, count: int) -> int:
        for partition in range(_PARTITIONS):
            frame = zipf_events(rng, options.ids, np.full(count, window))
            lines = (
                arrow_batches(frame)
                if options.arrow
                else frame.write_ndjson().encode().splitlines()
            )
            for line in lines:
                producer.produce(topic, line, partition=partition)
            producer.flush()
        return len(lines)

    try:
        warm = [send(window, each // 8) for window in range(_WARM_WINDOWS)]
        gate = sum(warm) + send(_WARM_WINDOWS, _CLOSERS)
        send(_WARM_WINDOWS, each - _CLOSERS)
        send(_WARM_WINDOWS + 1, _CLOSERS)
        yield Source(topic, gate, _WARM_WINDOWS * _PARTITIONS * (each // 8), _PARTITIONS * each)
    finally:
        admin.delete_topics([topic])[topic].result()


def cpu_seconds(pid: int | None) -> float:
    """Of all its threads. The kernel's own counter is finer than /proc's ticks."""
    return time.clock_gettime((~pid << 3) | 2) if pid else np.nan


def peak_megabytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1000


def slowest_rounds(folder: Path) -> tuple[int, float, float]:
    """Their number, the sum of each round's slowest worker, and the mean worker's sum."""
    by_round, files = defaultdict(list), list(folder.glob("rounds-*"))
    for file in files:
        for name, seconds in map(str.split, file.read_text().splitlines()):
            by_round[name].append(float(seconds))
    total = sum(map(sum, by_round.values()))
    return len(by_round), sum(map(max, by_round.values())), total / max(1, len(files))


def measure(services: Deployment, source: Source, servers: list[int | None]) -> tuple:
    def reading() -> dict[str, np.ndarray]:
        pids = {role: [each.pid for each in services.running[role]] for role in ROLES}
        return {k: np.array(list(map(cpu_seconds, v))) for k, v in (pids | {"": servers}).items()}

    def has_applied(events: int) -> bool:
        time.sleep(0.1)
        # A large commit keeps Redis busy.
        with suppress(StoreUnavailableError):
            return services.counts().events == events
        return False

    def wait_for(events: int) -> None:
        services.wait(lambda: has_applied(events), 3600)

    wait_for(source.warm_events)
    epochs = by_role(services, "epochs_total")["aggregator"]
    sent = by_role(services, "sent_bytes_total")["aggregator"]
    before, began = reading(), time.monotonic()
    (services.folder / "gate").unlink()
    wait_for(source.warm_events + source.events)
    wall, cpu = time.monotonic() - began, {k: now - before[k] for k, now in reading().items()}
    assert by_role(services, "epochs_total")["aggregator"] == epochs, "the window was replayed"
    sent = by_role(services, "sent_bytes_total")["aggregator"] - sent

    # Polling costs by the second, and a window takes many when the processes share few cores.
    before, began = reading(), time.monotonic()
    time.sleep(_IDLE_SECONDS)
    after, share = reading(), wall / (time.monotonic() - began)
    idle = {k: share * (now - before[k]) for k, now in after.items()}

    rounds, slowest, computing = slowest_rounds(services.folder)
    transport = cpu["worker"].mean() - computing if rounds else 0
    return (
        *(float(cpu[role].max(initial=0)) for role in ROLES),
        float(sum(cpu[role].sum() for role in ROLES)),
        *cpu[""].tolist(),
        float(cpu["aggregator"][0] + slowest + transport),
        rounds,
        round(sent[0] / 1e6),
        *(max((peak_megabytes(p.pid) for p in services.running[r]), default=0) for r in ROLES),
        wall,
        float(idle["aggregator"][0]),
        float(sum(idle[role].sum() for role in ROLES)),
        float(idle[""][1]),
    )


def run(options: argparse.Namespace, source: Source, case: str) -> tuple:
    model, history, partitioners, workers = case.split(",")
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
        (folder / "gate").write_text(str(source.gate))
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
            row = (
                model,
                history,
                int(partitioners),
                int(workers),
                *measure(services, source, servers),
            )
        admin = AdminClient({"bootstrap.servers": options.kafka})
        topics = [topic for topic in admin.list_topics().topics if topic.startswith(f"{name}.")]
        for deletion in admin.delete_topics(topics).values():
            deletion.result()
    return row


def default_cases() -> list[str]:
    sizes = "1,0", "4,4", "8,8"
    targets = [f"{m},{h},{n}" for m in ("poisson", "dtd") for h in ("on", "off") for n in sizes]
    nodes = [f"dtd,off,2,{workers}" for workers in (3, 6, 9, 12, 15)]
    return [*targets, *nodes, "dtd-50,off,2,1", "dtd-50,off,2,2"]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kafka", help="the broker's address")
    parser.add_argument("--broker-pid", type=int, help="to measure its CPU time too")
    parser.add_argument("--window-events", type=int, default=10_000_000)
    parser.add_argument("--ids", type=int, nargs=2, default=NETFLIX_SHAPE[:2])
    parser.add_argument("--arrow", action="store_true", help="send Arrow batches, not JSON")
    parser.add_argument("--cases", nargs="+", help="each MODEL,HISTORY,PARTITIONERS,WORKERS")
    parser.set_defaults(module="benchmarks.measured_services", cases=default_cases())
    options, _ = parser.parse_known_args(argv)
    if not options.kafka:
        return print("skipped: it needs --kafka")
    os.environ.update(NUMBA_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    with source_topic(options) as source:
        print_table(
            f"CPU seconds for a window of {source.events:,} events; the busiest of each role",
            [
                *("Model", "History", "Partitioners", "Workers"),
                *("Partitioner", "Worker", "Aggregator", "All", "Redis", "Broker"),
                *("Critical path", "Rounds", "MB from the aggregator"),
                *("Partitioner MB", "Worker MB", "Aggregator MB", "Wall"),
                *("Aggregator if idle", "All if idle", "Broker if idle"),
            ],
            (run(options, source, case) for case in options.cases),
        )


if __name__ == "__main__":
    main()
