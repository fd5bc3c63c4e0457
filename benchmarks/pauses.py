"""The slowest window of a steady stream, over the median one."""

import argparse
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.timing import print_table
from benchmarks.workloads import zipf_indices
from tensortide import StreamingCP

SETTLING = 20


def rows(windows: int) -> Iterator[list[object]]:
    for users, events in (3_000, 1_000), (3_000_000, 1_000), (3_000_000, 10_000):
        for loss in "poisson", "gaussian":
            rng, model, times = np.random.default_rng(0), StreamingCP(loss=loss), []
            for step in range(windows):
                ids = [zipf_indices(rng, size, events) for size in (users, users // 30)]
                cells, values = np.column_stack([*ids, np.full(events, step)]), np.ones(events)
                start = time.process_time()
                model.partial_fit(cells, values)
                times.append(1000 * (time.process_time() - start))
            median, slowest = np.median(times[SETTLING:]), max(times[SETTLING:])
            mean = np.mean(times[SETTLING:])
            yield [f"{users:,}", events, loss, median, mean, slowest, slowest / median]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=400)
    header = ["Users", "Events", "Loss", "Median", "Mean", "Slowest", "Ratio"]
    print_table("CPU ms a window", header, rows(parser.parse_known_args(argv)[0].windows))


if __name__ == "__main__":
    main()
