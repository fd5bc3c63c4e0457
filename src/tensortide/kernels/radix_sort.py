"""Sorting many cells by keys that hold all their slice numbers, in one pass over main memory.

That pass deals them into buckets by their keys' highest bits, and a bucket is sorted in the cache.
`shifts` says where each mode lies in a uint64 key, the first mode highest.
"""

import numpy as np

from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.vectors import prefetch_item

_DIGIT_BITS = 11
_AHEAD = 12
_ONE = np.uint64(1)

Shifts = tuple[np.uint64, ...]


@inlined
def _key(cells: np.ndarray, entry: int, shifts: Shifts) -> np.uint64:
    key = np.uint64(0)
    for mode in range(len(shifts)):
        key |= np.uint64(cells[entry, mode]) << shifts[mode]
    return key


@kernel
def count_prefixes(cells: np.ndarray, shifts: Shifts, rest: np.uint64, counts: np.ndarray) -> None:
    """A prefix is a key without its `rest` lowest bits."""
    for entry in range(len(cells)):
        counts[_key(cells, entry, shifts) >> rest] += 1


@kernel
def deal(
    cells: np.ndarray,
    values: np.ndarray,
    shifts: Shifts,
    rest: np.uint64,
    buckets: np.ndarray,
    cursors: np.ndarray,
    keys: np.ndarray,
    dealt: np.ndarray,
) -> None:
    """Move each key and value to the cursor of its prefix's bucket, keeping their order."""
    for entry in range(len(cells)):
        key = _key(cells, entry, shifts)
        bucket = buckets[key >> rest]
        target = cursors[bucket]
        cursors[bucket] = target + 1
        keys[target], dealt[target] = key, values[entry]
        # The processor does not follow this many runs of writes by itself.
        prefetch_item(keys, target + _AHEAD)
        prefetch_item(dealt, target + _AHEAD)


@kernel
def sort_buckets(
    bounds: np.ndarray,
    keys: np.ndarray,
    dealt: np.ndarray,
    shifts: Shifts,
    cells: np.ndarray,
    values: np.ndarray,
) -> bool:
    """A stable sort of each bucket into `cells` and `values`. Returns whether any cell repeats."""
    longest, repeats = 0, False
    for bucket in range(len(bounds) - 1):
        longest = max(longest, bounds[bucket + 1] - bounds[bucket])
    spare_keys, spare_values = np.empty(longest, np.uint64), np.empty(longest, values.dtype)
    cursors = np.empty(1 << _DIGIT_BITS, np.uint32)
    for bucket in range(len(bounds) - 1):
        own = slice(bounds[bucket], bounds[bucket + 1])
        ordered, their = keys[own], dealt[own]
        other, others = spare_keys[: len(ordered)], spare_values
        least, most = ~np.uint64(0), np.uint64(0)
        for entry in range(len(ordered)):
            least, most = min(least, ordered[entry]), max(most, ordered[entry])
        bits = 0
        while least < most and bits < 64 and (most - least) >> np.uint64(bits):
            bits += 1
        digits = (bits + _DIGIT_BITS - 1) // _DIGIT_BITS
        for digit in range(digits):
            width = (bits + digits - 1) // digits
            counts, shift = cursors[: 1 << width], np.uint64(digit * width)
            _sort_by_digit(ordered, their, least, shift, counts, other, others)
            ordered, their, other, others = other, others, ordered, their
        repeats |= _unpack(ordered, their, shifts, cells[own], values[own])
    return repeats


@inlined
def _sort_by_digit(
    keys: np.ndarray,
    values: np.ndarray,
    least: np.uint64,
    shift: np.uint64,
    cursors: np.ndarray,
    sorted_keys: np.ndarray,
    sorted_values: np.ndarray,
) -> None:
    mask, position = np.uint64(len(cursors) - 1), 0
    cursors[:] = 0
    for entry in range(len(keys)):
        cursors[(keys[entry] - least) >> shift & mask] += 1
    for digit in range(len(cursors)):
        cursors[digit], position = position, position + cursors[digit]
    for entry in range(len(keys)):
        key = keys[entry]
        digit = (key - least) >> shift & mask
        target = cursors[digit]
        cursors[digit] = target + 1
        sorted_keys[target], sorted_values[target] = key, values[entry]


@inlined
def _unpack(
    keys: np.ndarray, dealt: np.ndarray, shifts: Shifts, cells: np.ndarray, values: np.ndarray
) -> bool:
    repeats = False
    for entry in range(len(keys)):
        key = keys[entry]
        for mode in range(len(shifts)):
            cells[entry, mode] = key >> shifts[mode]
            key &= (_ONE << shifts[mode]) - _ONE
    for entry in range(len(keys)):
        values[entry] = dealt[entry]
    earlier, later = keys[:-1], keys[1:]
    for entry in range(len(later)):
        repeats |= earlier[entry] == later[entry]
    return repeats
