"""Single passes over cells (count, order) and their values."""

import numpy as np

from tensortide.kernels.jit import kernel
from tensortide.kernels.random import mix, uniform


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
    taken = np.empty(len(cells), np.bool_)
    for entry in range(len(cells)):
        code = key
        for mode in range(len(rows) - 1):
            code = mix(code, rows[mode][cells[entry, mode]])
        taken[entry] = uniform(code, rows[-1][cells[entry, len(rows) - 1]]) < share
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
