"""Memory in the learning process and in Redis, while short-lived ids come and expire."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.native_peers import memory_bytes
from benchmarks.timing import print_table
from benchmarks.workloads import zipf_indices
from tensortide.config.root import parse_config
from tensortide.ingest.events.columns import ColumnReader
from tensortide.ingest.events.indexer import Indexer
from tensortide.store.redis_store import RedisStore
from tensortide.stream import Stream
from tensortide_services.dev.redis_server import RedisServer

WINDOWS, SPAN, ITEMS = 500, 10, 10_000


def run(url: str, ids: int, expires: bool) -> Iterator[tuple[object, ...]]:
    """As the aggregator does. Each cart has an event in its first window and one in the next."""
    events = {"modes": ["cart", "item"], "time": "t", "window": "1"}
    config = parse_config(
        {
            "name": "carts",
            "events": events | {"expire": {"cart": SPAN} if expires else {}},
            "redis": {"url": url},
        }
    )
    stream, store = Stream(config), RedisStore(config.redis, config.name)
    indexer, reader = Indexer(config, stream.state), ColumnReader(config)
    rng, new = np.random.default_rng(0), ids // WINDOWS
    store.claim()
    began = time.process_time()
    for step in range(WINDOWS):
        carts = np.arange(max(step - 1, 0) * new, (step + 1) * new)
        frame = pl.DataFrame({"cart": carts, "item": zipf_indices(rng, ITEMS, len(carts))})
        frame = frame.with_columns(cart=pl.format("cart-{}", "cart"), t=step)
        stream.apply(indexer.index(reader.read(frame)[0]))
        store.commit(stream.state)
        if (step + 1) % (WINDOWS // 10) == 0:
            sizes = memory_bytes("VmRSS"), store.connection.info()["used_memory"]
            spent, began = time.process_time() - began, time.process_time()
            counts = f"{(step + 1) * new:,}", f"{len(stream.state.ids[0]):,}"
            yield *counts, *(round(size / 1e6) for size in sizes), round(1e4 * spent / WINDOWS)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short-lived-ids", type=int, default=10_000_000)
    parser.add_argument("--no-expiry", action="store_true", help="keep them, for comparison")
    arguments = parser.parse_known_args(argv)[0]
    header = ["Ids seen", "Rows", "Process MB", "Redis MB", "CPU ms a window"]
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        rows = run(server.url, arguments.short_lived_ids, not arguments.no_expiry)
        print_table(f"{WINDOWS} windows at rank 16", header, rows)


if __name__ == "__main__":
    main()
