"""Each role's CPU time and traffic for a window on shards, in one process and without Kafka.

Run it on one thread: set NUMBA_NUM_THREADS, POLARS_MAX_THREADS and OPENBLAS_NUM_THREADS to 1.
Decoding, which is the same however many shards there are, is left out.
"""

import argparse
import time
from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from benchmarks.timing import print_table
from benchmarks.workloads import DAY, NETFLIX_SHAPE, zipf_indices
from tensortide.backends.cpu import CpuBackend
from tensortide.config.root import Config, parse_config
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.ids import encode_ids
from tensortide.ingest.events.indexer import Indexer
from tensortide.sharding.coordinator import index_shards
from tensortide.sharding.packets import pack, unpack
from tensortide.sharding.routing import plan_routing
from tensortide.sharding.shard import Shard
from tensortide.stream import Stream

MODELS = {
    "poisson": {"loss": "poisson"},
    "dtd": {"loss": "gaussian", "solver": "dtd", "max_iters": 10, "tol": 0.0},
}
_EVENTS_PER_READ = 250_000


class MeteredTransport:
    def __init__(self, shards: list[Shard]) -> None:
        self.shards, self.seconds = shards, np.zeros(len(shards))
        self.rounds = self.sent = self.received = self.slowest = 0

    def ask(self, shared: bytes, own: Mapping[int, bytes]) -> dict[int, bytes]:
        replies, seconds = {}, np.zeros(len(self.shards))
        for number, request in own.items():
            start = time.process_time()
            replies[number] = self.shards[number].answer(shared, request)
            seconds[number] = time.process_time() - start
        self.seconds += seconds
        self.slowest += seconds.max()
        self.rounds += 1
        self.sent += len(shared) + sum(map(len, own.values()))
        self.received += sum(map(len, replies.values()))
        return replies


class Deployment:
    """With no shards, the coordinator learns the packets itself."""

    def __init__(self, config: Config, shards: int) -> None:
        self.config, self.shards, self.load = config, shards, None
        self.stream, self.indexer = Stream(config), Indexer(config)

    def learn(self, reads: list[Events]) -> dict[str, float]:
        start, packets = time.process_time(), [[] for _ in range(max(1, self.shards))]
        routing = plan_routing(len(packets), "mtp", self.load)
        for events in reads:
            for shard, packet in pack(events, routing, self.config).items():
                packets[shard].append(packet)
        packed = time.process_time()
        transport = MeteredTransport([Shard(own, CpuBackend()) for own in packets])
        self.coordinate(packets, transport)
        end = time.process_time()
        coordinator = end - packed - transport.seconds.sum()
        return {
            "Rounds": transport.rounds,
            "Packing s": packed - start,
            "Coordinator s": coordinator,
            "Busiest shard s": transport.seconds.max(),
            "All s": end - start,
            "Critical path s": coordinator + transport.slowest,
            "Packets MB": sum(len(packet) for own in packets for packet in own) / 1e6,
            "To shards MB": transport.sent / 1e6,
            "From shards MB": transport.received / 1e6,
        }

    def coordinate(self, packets: list[list[bytes]], transport: MeteredTransport) -> None:
        if self.shards:
            window, self.load = index_shards(self.indexer, transport, self.shards)
        else:
            window = self.indexer.index(unpack(packets[0]))
        self.stream.apply(window)


def reads_of(day: int, count: int) -> list[Events]:
    """One day of `zipf`, as a partitioner has it after decoding."""
    rng, reads = np.random.default_rng(day), []
    columns = [zipf_indices(rng, size, count) for size in NETFLIX_SHAPE[:2]]
    for sources in np.array_split(np.arange(count), -(-count // _EVENTS_PER_READ)):
        ids = tuple(encode_ids(pl.Series(column[sources])) for column in columns)
        starts = np.full(len(sources), day * DAY * 10**6)
        reads.append(Events(ids, starts, starts, np.ones(len(sources)), sources))
    return reads


def configured(model: str, history: bool) -> Config:
    events = {"modes": ["user", "item"], "time": "at", "window": "1d"}
    events |= {} if history else {"seen": []}
    return parse_config({"name": "shards", "events": events, "model": MODELS[model]})


def measure(config: Config, counts: list[int], events: int, windows: int) -> Iterator[dict]:
    for shards in counts:
        for warming in [Deployment(config, shards)] * 2:
            warming.learn(reads_of(0, 300_000))
    deployments = [Deployment(config, shards) for shards in counts]
    for day in range(windows):
        reads = reads_of(day, events)
        figures = [deployment.learn(reads) for deployment in deployments]
        for shards, found in zip(counts, figures, strict=True):
            ratios = {
                f"{name} over alone": found[f"{name} s"] / figures[0][f"{name} s"]
                for name in ("Coordinator", "All")
            }
            yield {"Window": day + 1, "Shards": shards or "none", **found, **ratios}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 4, 8])
    parser.add_argument("--window-events", type=int, default=10_000_000)
    parser.add_argument("--windows", type=int, default=4)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--history", nargs="+", choices=("off", "on"), default=["off", "on"])
    options, _ = parser.parse_known_args(argv)
    for model in options.models:
        for history in options.history:
            config = configured(model, history == "on")
            rows = list(
                measure(config, [0, *options.shards], options.window_events, options.windows)
            )
            title = f"{model}, {options.window_events:,} events a window, history {history}"
            print_table(title, list(rows[0]), (row.values() for row in rows))


if __name__ == "__main__":
    main()
