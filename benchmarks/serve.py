"""`top` over HTTP while commits flow, beside implicit's `recommend` behind the same stack.

The server has the first core to itself. Redis, the commits and the callers share the others.
"""

import argparse
import asyncio
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.http_load import Load, post
from benchmarks.served import CONFIG, ServedModel
from benchmarks.timing import print_table
from benchmarks.workloads import zipf_indices
from tensortide.state.history import NUMBERS, read_entries
from tensortide.state.schema.ranking import side_keys
from tensortide_services.dev.pipeline import only_overrides
from tensortide_services.dev.process import Process, start_tensortide, wait_until

RATE, CALLERS = 2000, 64
HEADER = [
    "Server",
    "Users",
    "Load",
    "Seconds between commits",
    "Commits",
    "Requests/s",
    "p50, ms",
    "p99, ms",
    "Requests per CPU second",
    "Redis, µs each",
    "Memory, MB",
]


def learn_ahead(model: ServedModel, count: int, events: int) -> None:
    """So that sending a commit later takes no time but that of Redis."""
    for _ in range(count):
        window = model.events(*(zipf_indices(model.rng, size, events) for size in model.sizes))
        model.stream.apply(model.indexer.index(window))
        model.store.prepare(model.stream.state)


@contextmanager
def committing(model: ServedModel, every: float) -> Iterator[None]:
    store, ended = model.store, threading.Event()

    def send() -> None:
        pause = every / 2
        while not ended.wait(pause) and store._unsent:
            began = time.monotonic()
            store._send(store._unsent.popleft())
            pause = every - (time.monotonic() - began)

    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def start_peer(model: ServedModel) -> Process:
    """With the vectors and the histories that our rankings have."""
    state, keys, file = model.stream.state, side_keys(0, 1), model.folder / "peer.npz"
    owners, entries = read_entries(keys.slots.get(state).data, keys.log.get(state), 1 + NUMBERS)
    np.savez(
        file,
        users=keys.vectors.get(state).data,
        items=side_keys(1, 0).vectors.get(state).data,
        pairs=[owners, entries[:, 0]],
        user_ids=np.array(state.ids[0], bytes),
        item_ids=np.array(state.ids[1], bytes),
    )
    command = [sys.executable, "-m", "benchmarks.implicit_server", file]
    return Process(command, model.folder / "peer.log", {"OPENBLAS_NUM_THREADS": "1"})


def start_server(model: ServedModel) -> Process:
    config = model.folder / "served.toml"
    config.write_text(CONFIG.format(name=model.config.name, url=model.server.url))
    # A slow Redis is to show as latency, and not as answers without a history.
    options = "--config", config, "--port", 0, "--redis-wait", 60
    return start_tensortide(
        "serve", *options, log=model.folder / "server.log", env=only_overrides({})
    )


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int) -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) // 1024


def measure(
    model: ServedModel, name: str, server: Process, core: int, options: argparse.Namespace
) -> Iterator[list[object]]:
    address = re.compile(r"serving on (?:http://)?127\.0\.0\.1:(\d+)")
    port = int(wait_until(lambda: address.search(server.output), running=[server])[1])
    for thread in Path(f"/proc/{server.pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})
    is_ours, size = name == "tensortide", model.sizes[0]
    crowds = {
        "any": model.rng.integers(size, size=50_000),
        "by their events": zipf_indices(model.rng, size, 50_000),
    }
    for crowd, users in crowds.items():
        bodies = ({"mode": "item", "given": {"user": f"user{user}"}} for user in users.tolist())
        load = Load(port, [post("/v1/top", body | {"exclude_seen": True}) for body in bodies])
        uvloop.run(asyncio.wait_for(load.until_answered(), 120))
        periods = options.commit_every[: None if crowd == "any" else 1]
        steady = [(RATE, every) for every in periods] if is_ours else []
        for rate, every in [*steady, (None, periods[0] if is_ours else None)]:
            version = model.store.head().version
            with committing(model, every) if every else nullcontext():
                before = cpu_seconds(server.pid), model.redis_seconds(), time.perf_counter()
                if rate:
                    took = uvloop.run(load.steady(rate, max(options.seconds, every)))
                else:
                    took = uvloop.run(load.full(CALLERS, options.seconds / 2))
                after = cpu_seconds(server.pid), model.redis_seconds(), time.perf_counter()
            cpu, redis, wall = np.subtract(after, before).tolist()
            yield [
                name,
                crowd,
                f"{rate:,} a second" if rate else f"{CALLERS} callers",
                every,
                model.store.head().version - version,
                len(took) / wall,
                *(1e3 * np.percentile(took, [50, 99])).tolist(),
                len(took) / cpu,
                1e6 * redis / len(took) if is_ours else None,
                megabytes(server.pid),
            ]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--events", type=int, default=2_000_000, help="learnt before the start")
    parser.add_argument("--commit-events", type=int, default=2000)
    parser.add_argument("--commit-every", type=float, nargs="+", default=[1.0, 10.0])
    parser.add_argument("--seconds", type=float, default=6.0, help="of each steady load")
    options = parser.parse_known_args(argv)[0]
    with (
        tempfile.TemporaryDirectory() as folder,
        ServedModel(Path(folder), options.users, options.items) as model,
    ):
        learn_ahead(model, 2, options.events // 2)
        model.store.flush()
        commits = 4 * options.seconds / min(options.commit_every) + 2 * len(options.commit_every)
        learn_ahead(model, int(commits), options.commit_events)
        first, *others = sorted(os.sched_getaffinity(0))
        for pid in 0, model.server.process.pid:
            os.sched_setaffinity(pid, others or [first])

        def rows() -> Iterator[list[object]]:
            with start_server(model) as server:
                yield from measure(model, "tensortide", server, first, options)
            if find_spec("implicit"):
                with start_peer(model) as server:
                    yield from measure(model, "implicit", server, first, options)

        title = (
            f"The best 10 unseen of {options.items:,} items for {options.users:,} users, with "
            f"commits of {options.commit_events:,} events"
        )
        print_table(title, HEADER, rows())


if __name__ == "__main__":
    main()
