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
def add_rows(sums: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    """sums[places] += rows."""
    for i in range(len(places)):
        target, row = sums[places[i]], rows[i]
        for j in range(len(row)):
            target[j] += row[j]
