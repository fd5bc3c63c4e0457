"""Small dense algebra in float64, on matrices whose sides are padded to multiples of 8.

BLAS would bring its own threads and cost more per call than these products take.
"""

import numpy as np

from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.vectors import LANE, load, store, widen

# Rows are brought to float64 this many at a time, which stay in the first-level cache.
TILE = 32
ONE_LANE = (0,)


@inlined
def add_block(
    out: np.ndarray, left: np.ndarray, right: np.ndarray, i: int, j: int, inner: int
) -> None:
    """out[i:i+8, j:j+8] += left[i:i+8, :inner] @ right[:inner, j:j+8], held in registers."""
    s0, s1 = load(out, i, j, ONE_LANE), load(out, i + 1, j, ONE_LANE)
    s2, s3 = load(out, i + 2, j, ONE_LANE), load(out, i + 3, j, ONE_LANE)
    s4, s5 = load(out, i + 4, j, ONE_LANE), load(out, i + 5, j, ONE_LANE)
    s6, s7 = load(out, i + 6, j, ONE_LANE), load(out, i + 7, j, ONE_LANE)
    for k in range(inner):
        row = load(right, k, j, ONE_LANE)
        s0, s1 = s0 + left[i, k] * row, s1 + left[i + 1, k] * row
        s2, s3 = s2 + left[i + 2, k] * row, s3 + left[i + 3, k] * row
        s4, s5 = s4 + left[i + 4, k] * row, s5 + left[i + 5, k] * row
        s6, s7 = s6 + left[i + 6, k] * row, s7 + left[i + 7, k] * row
    for offset, block_row in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        store(out, i + offset, j, block_row)


@kernel
def add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray, rows: int, rank: int) -> None:
    """out[:rows] += left[:rows] @ right, where right is rank × rank."""
    for i in range((rows + LANE - 1) // LANE):
        for j in range((rank + LANE - 1) // LANE):
            add_block(out, left, right, LANE * i, LANE * j, rank)


@kernel
def add_cross(out: np.ndarray, left: np.ndarray, right: np.ndarray, rows: int, rank: int) -> None:
    """out += left[:rows].T @ right[:rows]."""
    transposed = left.T
    for i in range((rank + LANE - 1) // LANE):
        for j in range((rank + LANE - 1) // LANE):
            add_block(out, transposed, right, LANE * i, LANE * j, rows)


@inlined
def copy_row(target: np.ndarray, i: int, source: np.ndarray, k: int) -> None:
    """target[i] = source[k], between any dtypes."""
    for j in range(0, source.shape[1], LANE):
        store(target, i, j, widen(load(source, k, j, ONE_LANE)))


@kernel
def gram(rows: np.ndarray, rank: int) -> np.ndarray:
    """rows.T @ rows, (width, width)."""
    width = rows.shape[1]
    result, tile = np.zeros((width, width)), np.empty((TILE, width))
    for start in range(0, len(rows), TILE):
        count = min(TILE, len(rows) - start)
        for i in range(count):
            copy_row(tile, i, rows, start + i)
        add_cross(result, tile, tile, count, rank)
    return result


@kernel
def invert_positive(matrix: np.ndarray, rank: int, ridge: float) -> None:
    """Invert a positive semi-definite matrix in place, with its diagonal raised by `ridge` times.

    A row and column whose diagonal is zero stay zero.
    """
    floors = np.empty(rank)
    for k in range(rank):
        floors[k] = ridge * matrix[k, k]
        matrix[k, k] += floors[k]
    for k in range(rank):
        # Rounding can leave a Gram slightly indefinite; no pivot is truly below the ridge.
        _eliminate(matrix, rank, k, 1 / max(matrix[k, k], floors[k]) if floors[k] > 0 else 0.0)


@kernel
def invert_unpivoted(matrix: np.ndarray, rank: int) -> None:
    """Invert in place. Only sound for a matrix near its diagonal, so check the result."""
    for k in range(rank):
        _eliminate(matrix, rank, k, 1 / matrix[k, k])


@inlined
def _eliminate(matrix: np.ndarray, rank: int, k: int, reciprocal: float) -> None:
    """One step of Gauss-Jordan elimination in place."""
    pivots = LANE * (k // LANE)
    matrix[k, k] = 1.0
    for j in range(0, rank, LANE):
        store(matrix, k, j, load(matrix, k, j, ONE_LANE) * reciprocal)
    keep = load(_ALL_BUT, k - pivots, 0, ONE_LANE)
    for i in range(rank):
        if i == k:
            continue
        multiple = matrix[i, k]
        for j in range(0, rank, LANE):
            row = load(matrix, i, j, ONE_LANE)
            # Clearing column k by a scalar store would stall the vector load that follows it.
            row = row * keep if j == pivots else row
            store(matrix, i, j, row - multiple * load(matrix, k, j, ONE_LANE))


_ALL_BUT = 1 - np.eye(LANE)
