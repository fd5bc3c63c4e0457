"""Reading a few chosen cells, time aside, out of a batch's sorted entries."""

import numpy as np

from tensortide.kernels.jit import inlined, kernel


@inlined
def _compare(
    cells: np.ndarray, rows: tuple[np.ndarray, ...], entry: int, tracked: np.ndarray, which: int
) -> int:
    """With the sign of the first difference, and without a branch, which would often be missed."""
    result = 0
    for mode in range(len(rows) - 1):
        row, other = rows[mode][cells[np.uint64(entry), mode]], tracked[np.uint64(which), mode]
        result = 2 * result + (row > other) - (row < other)
    return result


@inlined
def _first_from(
    cells: np.ndarray, rows: tuple[np.ndarray, ...], tracked: np.ndarray, which: int
) -> int:
    low, count = 0, len(cells)
    while count:
        half = count // 2
        low += (count - half) * (_compare(cells, rows, low + half, tracked, which) < 0)
        count = half
    return low


@kernel
def read_tracked(
    cells: np.ndarray,
    values: np.ndarray,
    done: np.ndarray,
    rows: tuple[np.ndarray, ...],
    tracked: np.ndarray,
    slots: np.ndarray,
    places: int,
    columns: int,
    magnitudes: bool,
) -> np.ndarray:
    """Marks as `done` the entries that are of a tracked cell, or in a time slice with slot -1.

    Row `slots[time slice]` of the result has the slice's number of entries, the sum of their values
    or magnitudes, and the values of the tracked cells that it has. The rest is NaN.
    """
    time, result = len(rows) - 1, np.empty((places, columns), np.float64)
    for slot in range(places):
        for column in range(columns):
            result[slot, column] = 0.0 if column < 2 else np.nan
    for entry in range(len(values)):
        slot = slots[cells[entry, time]]
        done[entry] = slot < 0
        if slot >= 0:
            result[slot, 0] += 1
            result[slot, 1] += abs(values[entry]) if magnitudes else values[entry]
    for which in range(len(tracked)):
        for found in range(_first_from(cells, rows, tracked, which), len(values)):
            if _compare(cells, rows, found, tracked, which) != 0:
                break
            slot = slots[cells[found, time]]
            if slot >= 0:
                result[slot, 2 + which], done[found] = values[found], True
    return result
