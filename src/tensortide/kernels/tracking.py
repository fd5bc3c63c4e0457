"""Reading a few chosen cells, time aside, out of a batch's sorted entries."""

import numpy as np

from tensortide.kernels.jit import inlined, kernel


@inlined
def _compare(
    cells: np.ndarray, rows: tuple[np.ndarray, ...], entry: int, tracked: np.ndarray, which: int
) -> int:
    for mode in range(len(rows) - 1):
        row, other = rows[mode][cells[entry, mode]], tracked[which, mode]
        if row != other:
            return -1 if row < other else 1
    return 0


@inlined
def _first_from(
    cells: np.ndarray, rows: tuple[np.ndarray, ...], tracked: np.ndarray, which: int
) -> int:
    low, high = 0, len(cells)
    while low < high:
        middle = (low + high) // 2
        if _compare(cells, rows, middle, tracked, which) < 0:
            low = middle + 1
        else:
            high = middle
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
