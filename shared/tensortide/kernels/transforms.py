"""Moving rows between a stored factor and the padded form; see `state.factor.Factor`."""

import numpy as np

from tensortide.kernels.dense import add_product, invert_unpivoted
from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.rows import Lanes
from tensortide.kernels.vectors import load, prefetch_item, store, zeros

# A row stored under a transform loses about this many times its rounding error.
_WORST_CONDITION = 16.0
# Stored rows stay far inside float32's range.
_LARGEST_SCALE = 1e8
_AHEAD = 16


@inlined
def _fill_square(square: np.ndarray, matrix: np.ndarray, rank: int) -> None:
    for r in range(rank):
        for s in range(rank):
            square[r, s] = matrix[r, s]


@kernel
def read_rows(
    rows: np.ndarray,
    out: np.ndarray,
    stored: np.ndarray,
    first: int,
    carries: np.ndarray,
    transform: np.ndarray,
    lanes: Lanes,
) -> None:
    """out[i] = true row rows[i]. Rows that are not stored are left alone."""
    rank, width = len(transform), out.shape[1]
    running, carry = np.zeros((width, width)), np.zeros((width, width))
    _fill_square(running, transform, rank)
    combined = np.empty((len(carries) * width, width))
    ready = np.zeros(len(carries), np.bool_)
    for i in range(len(rows)):
        coming = (rows[min(i + _AHEAD, len(rows) - 1)] - first) * (rank + 1)
        prefetch_item(stored, coming)
        prefetch_item(stored, coming + rank)
        row = rows[i] - first
        if not 0 <= row < len(stored):
            continue
        generation = int(stored[row, rank])
        if not ready[generation]:
            ready[generation] = True
            matrix = combined[generation * width : (generation + 1) * width]
            matrix[:] = 0
            _fill_square(carry, carries[generation], rank)
            add_product(matrix, carry, running, rank, rank)
        true_row = zeros(combined, lanes)
        for r in range(rank):
            true_row += stored[row, r] * load(combined, generation * width + r, 0, lanes)
        store(out, i, 0, true_row)


@kernel
def compose(
    transform: np.ndarray, step: np.ndarray, scales: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """transform @ step with its columns scaled, the padded inverse of transform @ step, and
    whether rows can be stored under the former without losing accuracy."""
    rank = len(transform)
    left, right = np.zeros((width, width)), np.zeros((width, width))
    _fill_square(left, transform, rank)
    _fill_square(right, step, rank)
    inverse = np.zeros((width, width))
    add_product(inverse, left, right, rank, rank)
    composed, row_sums = np.empty((rank, rank)), np.zeros(rank)
    sound = True
    for r in range(rank):
        for s in range(rank):
            composed[r, s] = inverse[r, s] * scales[s]
            row_sums[r] += abs(composed[r, s])
        # A dominant diagonal also makes elimination without pivoting stable enough.
        sound &= row_sums[r] < _WORST_CONDITION * abs(composed[r, r])
        sound &= 1 / _LARGEST_SCALE < row_sums[r] < _LARGEST_SCALE
    if sound:
        invert_unpivoted(inverse, rank)
        for r in range(rank):
            # Skeel's condition number, which is 1 for any diagonal matrix.
            condition = 0.0
            for s in range(rank):
                condition += abs(inverse[r, s]) * row_sums[s]
            sound &= condition < _WORST_CONDITION * abs(scales[r])
    return composed, inverse, sound


@kernel
def count_out(stored: np.ndarray, first: int, rows: np.ndarray, members: np.ndarray) -> np.ndarray:
    """A copy of each generation's member count, less these rows."""
    remaining = members.copy()
    for row in rows:
        remaining[int(stored[row - first, stored.shape[1] - 1])] -= 1
    remaining[0] = 0
    return remaining


@kernel
def write_rows(
    rows: np.ndarray,
    values: np.ndarray,
    stored: np.ndarray,
    first: int,
    matrix: np.ndarray,
    generation: int,
    lanes: Lanes,
) -> None:
    """Store values[i] @ matrix as row rows[i]."""
    rank = stored.shape[1] - 1
    padded = np.empty((1, values.shape[1]), stored.dtype)
    for i in range(len(rows)):
        result = zeros(matrix, lanes)
        for r in range(rank):
            result += values[i, r] * load(matrix, r, 0, lanes)
        store(padded, 0, 0, result)
        row = np.uint64(rows[i] - first)
        for r in range(rank):
            stored[row, r] = padded[0, r]
        stored[row, rank] = generation
