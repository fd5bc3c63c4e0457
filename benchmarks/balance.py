"""DisMASTD's experiment on how evenly GTP and MTP fill partitions."""

from collections.abc import Iterator

import numpy as np

from benchmarks import workloads
from benchmarks.timing import print_table
from tensortide.kernels.balancing import gtp, mtp
from tensortide.tensor.entries import Block, gather_entries, group_by_slice
from tensortide.tensor.partitioning import partition

PARTITIONS = (8, 15, 23, 30, 38)


def sizes(block: Block, partitions: int) -> list[np.ndarray]:
    """Partition sizes with whole slices, as published, and with heavy slices split."""
    counts = block.stops - block.starts
    whole = [np.bincount(method(counts, partitions), counts, partitions) for method in (gtp, mtp)]
    split = [[part.size for part in partition(block, partitions, m)] for m in ("gtp", "mtp")]
    return [*whole, *map(np.array, split)]


def rows() -> Iterator[tuple[object, ...]]:
    for workload in (workloads.zipf, workloads.uniform):
        entries = gather_entries(*workload(), "sum", "float32")
        blocks = [group_by_slice(entries, mode) for mode in range(3)]
        for partitions in PARTITIONS:
            found = np.array([sizes(block, partitions) for block in blocks])
            spreads = (found.std(axis=2) / found.mean(axis=2)).max(axis=0)
            yield workload.__name__, partitions, *(f"{spread:.4f}" for spread in spreads)


def main(argv: list[str] | None = None) -> None:
    title = "Standard deviation of partition sizes over their mean, in the worst mode"
    print_table(title, ["Tensor", "p", "GTP", "MTP", "GTP, split", "MTP, split"], rows())


if __name__ == "__main__":
    main()
