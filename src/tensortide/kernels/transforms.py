"""Moving rows between a stored factor and the padded form; see `state.factor.Factor`."""

import numpy as np

from tensortide.kernels.dense import TILE, add_cross, add_product, invert_unpivoted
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
    with_gram: bool,
) -> np.ndarray:
    """out[i] = true row rows[i]. Rows that are not stored are left alone.

    Returns the Gram of the rows before they are rounded, if asked, and else zeros.
    """
    rank, width = len(transform), out.shape[1]
    running, carry = np.zeros((width, width)), np.zeros((width, width))
    _fill_square(running, transform, rank)
    combined = np.empty((len(carries) * width, width))
    ready = np.zeros(len(carries), np.bool_)
    gram, tile, filled = np.zeros((width, width)), np.empty((TILE, width)), 0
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
        if with_gram:
            store(tile, filled, 0, true_row)
            filled = (filled + 1) % TILE
            if filled == 0:
                add_cross(gram, tile, tile, TILE, rank)
    if filled:
        add_cross(gram, tile, tile, filled, rank)
    return gram


@kernel
def moved_gram(gram: np.ndarray, step: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The padded Gram of rows after they are multiplied by `step` and their columns scaled."""
    width, rank = len(gram), min(len(step), len(scales))
    matrix, half, moved = np.zeros((width, width)), np.zeros((width, width)), np.zeros_like(gram)
    for r in range(rank):
        for s in range(rank):
            matrix[r, s] = step[r, s] * scales[s]
    add_product(half, gram, matrix, rank, rank)
    add_cross(moved, matrix, half, rank, rank)
    return moved


@kernel
def written_gram(
    rows: np.ndarray, stored: np.ndarray, first: int, transform: np.ndarray, width: int
) -> np.ndarray:
    """The padded Gram of true rows that belong to the current generation."""
    rank = len(transform)
    gram, tile = np.zeros((width, width)), np.zeros((TILE, width))
    for start in range(0, len(rows), TILE):
        count = min(TILE, len(rows) - start)
        for i in range(count):
            row = np.uint64(rows[start + i] - first)
            for r in range(rank):
                tile[i, r] = stored[row, r]
        add_cross(gram, tile, tile, count, rank)
    return moved_gram(gram, transform, np.ones(rank))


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
