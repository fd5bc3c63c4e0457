"""Single passes over cells (count, order) and their values."""

import numpy as np

from tensortide.kernels.jit import kernel
from tensortide.kernels.random import mix, uniform

_AT_ONCE = 512


@kernel
def totals(cells: np.ndarray, values: np.ndarray, mode: int, slices: int) -> np.ndarray:
    """The sum of each slice of a mode, in float64."""
    sums, column = np.zeros(slices), np.uint64(mode)
    # Sorted cells come in runs, whose sum had better stay in a register.
    current, run = cells[0, column], 0.0
    for entry in range(len(cells)):
        if cells[entry, column] != current:
            sums[current] += run
            current, run = cells[entry, column], 0.0
        run += values[entry]
    sums[current] += run
    return sums


@kernel
def sum_of_squares(values: np.ndarray) -> float:
    result = 0.0
    for value in values:
        result += np.float64(value) * np.float64(value)
    return result


@kernel
def sample_cells(
    cells: np.ndarray, rows: tuple[np.ndarray, ...], share: float, key: int
) -> np.ndarray:
    """The positions of about this share of the cells, chosen by a hash of their coordinates."""
    taken, codes = np.empty(len(cells), np.bool_), np.empty(_AT_ONCE, np.int64)
    ids, time = np.empty_like(codes), len(rows) - 1
    # A mode at a time, so that the hashing takes whole vector registers.
    for start in range(0, len(cells), _AT_ONCE):
        piece, chosen = cells[start : start + _AT_ONCE], taken[start:]
        codes[:] = key
        for mode in range(len(rows)):
            touched = rows[mode]
            for entry in range(len(piece)):
                ids[entry] = touched[piece[entry, np.uint64(mode)]]
            for entry in range(len(piece) if mode < time else 0):
                codes[entry] = mix(codes[entry], ids[entry])
        for entry in range(len(piece)):
            chosen[entry] = uniform(codes[entry], ids[entry]) < share
    return np.flatnonzero(taken)


@kernel
def in_slices(cells: np.ndarray, mode: int, is_chosen: np.ndarray) -> np.ndarray:
    """The positions of the cells in the chosen slices of a mode."""
    found, count = np.empty(len(cells) + 1, np.int64), np.uint64(0)
    for entry in range(len(cells)):
        found[count] = entry
        count += np.uint64(is_chosen[cells[entry, np.uint64(mode)]])
    return found[:count]


@kernel
def place_runs(
    counts: np.ndarray,
    columns: tuple[np.ndarray, ...],
    values: np.ndarray,
    places: tuple[np.ndarray, ...],
    cursors: np.ndarray,
    all_cells: np.ndarray,
    all_values: np.ndarray,
) -> None:
    """Copy entries that come in runs of the first mode's slices to those slices' cursors, with each
    mode's slices renumbered by its `places`. An empty column stands for zeros."""
    entry = np.uint64(0)
    for i in range(len(counts)):
        first = places[0][i]
        for target in range(np.uint64(cursors[first]), np.uint64(cursors[first] + counts[i])):
            all_cells[target, 0], all_values[target] = first, values[entry]
            for k in range(len(columns)):
                own = columns[k][entry] if len(columns[k]) else np.uint32(0)
                all_cells[target, k + 1] = places[k + 1][own]
            entry += np.uint64(1)
        cursors[first] += counts[i]


@kernel
def add_rows(sums: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    """sums[places] += rows."""
    for i in range(len(places)):
        target, row = sums[places[i]], rows[i]
        for j in range(len(row)):
            target[j] += row[j]
