"""DisMASTD's two ways to give slices to partitions. Both return each slice's partition."""

import heapq

import numpy as np

from tensortide.kernels.jit import kernel


@kernel
def gtp(counts: np.ndarray, partitions: int) -> np.ndarray:
    """Greedy: fill one partition after another with consecutive slices, up to an even share."""
    target = counts.sum() / partitions
    owners = np.empty(len(counts), np.int64)
    partition, load = 0, 0
    for i in range(len(counts)):
        nearer_without = load + counts[i] - target > target - load
        if load > 0 and nearer_without and partition < partitions - 1:
            partition, load = partition + 1, 0
        owners[i] = partition
        load += counts[i]
    return owners


def mtp(counts: np.ndarray, partitions: int) -> np.ndarray:
    """Max-min: take slices by falling count and give each to the lightest partition."""
    return _give_to_lightest(counts, np.argsort(-counts, kind="stable"), partitions)


@kernel
def _give_to_lightest(counts: np.ndarray, order: np.ndarray, partitions: int) -> np.ndarray:
    owners = np.empty(len(counts), np.int64)
    loads = [(0, partition) for partition in range(partitions)]
    for i in order:
        load, lightest = loads[0]
        owners[i] = lightest
        heapq.heapreplace(loads, (load + counts[i], lightest))
    return owners
