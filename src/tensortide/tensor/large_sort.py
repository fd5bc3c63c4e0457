"""Sorting a large batch's cells on several threads; see `kernels.radix_sort`."""

from itertools import accumulate

import numpy as np

from tensortide.kernels import radix_sort
from tensortide.kernels.sorting import counts_to_cursors
from tensortide.kernels.threads import in_parallel, spans, thread_count

_PREFIX_BITS = 14
# A bucket and its copy fit in the second-level cache, and so does the end of every bucket.
_ENTRIES_PER_BUCKET, _MOST_BUCKETS = 2**13, 2**11
_BUCKETS_PER_JOB = 16


def fits_a_key(sizes: list[int]) -> bool:
    return sum(_bits(sizes)) < 64


def sort_in_place(sizes: list[int], cells: np.ndarray, values: np.ndarray) -> bool:
    """A stable sort, for modes of sizes that fit a key. Returns whether any cell repeats."""
    *ends, bits = accumulate(reversed(_bits(sizes)), initial=0)
    shifts, rest = tuple(map(np.uint64, reversed(ends))), np.uint64(max(bits - _PREFIX_BITS, 0))
    pieces = list(enumerate(spans(len(values), -(-len(values) // thread_count()))))
    counts = np.zeros((len(pieces), 2**_PREFIX_BITS), np.uint32)
    in_parallel(
        lambda p: radix_sort.count_prefixes(cells[p[1]], shifts, rest, counts[p[0]]), pieces
    )

    totals, length = counts.sum(axis=0), max(_ENTRIES_PER_BUCKET, len(values) // _MOST_BUCKETS)
    earlier = totals.cumsum() - totals
    _, firsts, buckets = np.unique(earlier // length, return_index=True, return_inverse=True)
    cursors, buckets = np.add.reduceat(counts, firsts, 1, np.uint32), buckets.astype(np.uint16)
    bounds = counts_to_cursors(cursors)
    keys, dealt = np.empty(len(values), np.uint64), np.empty_like(values)

    def deal(job: tuple[int, slice]) -> None:
        n, piece = job
        radix_sort.deal(cells[piece], values[piece], shifts, rest, buckets, cursors[n], keys, dealt)

    def sort(job: slice) -> bool:
        own = bounds[job.start : job.stop + 1]
        return radix_sort.sort_buckets(own, keys, dealt, shifts, cells, values)

    in_parallel(deal, pieces)
    return any(in_parallel(sort, spans(len(firsts), _BUCKETS_PER_JOB)))


def _bits(sizes: list[int]) -> list[int]:
    return [(size - 1).bit_length() for size in sizes]
