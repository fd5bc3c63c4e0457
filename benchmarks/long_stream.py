"""One stream of 100M events in Netflix's shape, a day at a time: its time and peak memory."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

from benchmarks.native_peers import memory_bytes
from benchmarks.timing import print_table, seconds
from benchmarks.workloads import NETFLIX_SHAPE, zipf_indices
from tensortide import StreamingCP

CASES = {
    "gaussian, dtd": {"solver": "dtd"},
    "gaussian": {},
    "poisson": {"loss": "poisson"},
    "gaussian, missing unknown": {"missing": "unknown"},
}


def stream(case: str, events: int) -> tuple[object, ...]:
    *sizes, days = NETFLIX_SHAPE
    rng, count = np.random.default_rng(0), events // days
    model, spent = StreamingCP(16, **CASES[case]), 0.0
    for day in range(days):
        ids = [zipf_indices(rng, size, count) for size in sizes]
        coords = np.column_stack([*ids, np.full(count, day)])
        spent += seconds(partial(model.partial_fit, coords, rng.integers(1, 6, count)))
    return case, spent, count * days / spent, round(memory_bytes("VmHWM") / 1e6)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stream-events", type=int, default=100_000_000)
    events = parser.parse_known_args(argv)[0].stream_events
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = pool.map(partial(stream, events=events), CASES)
        print_table(f"{events:,} events at rank 16", ["Model", "s", "Events/s", "Peak MB"], rows)


if __name__ == "__main__":
    main()
