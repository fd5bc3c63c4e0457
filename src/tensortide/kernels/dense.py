"""Dense algebra in float64, on matrices whose sides are padded to multiples of 8.

At the usual ranks, a call to BLAS would cost more than these products take.
"""

import numpy as np

from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.lapack import PLAIN, TRANSPOSED, UPPER, dgemm, dpotrf, dpotri, dsyrk
from tensortide.kernels.micro_kernel import HALF, add_block, add_half_block
from tensortide.kernels.vectors import LANE, load, store, widen

# Rows are brought to float64 this many at a time, which stay in the first-level cache.
TILE = 32
ONE_LANE = (0,)

HIGH_RANK = 96
"""Above this, the matrices outgrow the caches and go to BLAS and LAPACK."""


@inlined
def tile_height(rank: int) -> int:
    """BLAS copies its other matrix for each tile, so it gets taller ones."""
    return 8 * TILE if rank > HIGH_RANK else TILE


@kernel
def aligned_zeros(count: int, rows: int, width: int) -> np.ndarray:
    """So many matrices, in which no vector straddles two cache lines."""
    size = count * rows * width
    buffer = np.zeros(size + LANE)
    skip = -np.int64(buffer.ctypes.data) // buffer.itemsize % LANE
    return buffer[skip : skip + size].reshape(count, rows, width)


@inlined
def _add_by_blas(
    out: np.ndarray, left: np.ndarray, how: int, right: np.ndarray, rows: int, inner: int, rank: int
) -> None:
    operands = right, right.shape[1], left, left.shape[1]
    dgemm((PLAIN, how, rank, rows, inner, 1.0, *operands, 1.0, out, out.shape[1]))


@kernel
def add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray, rows: int, rank: int) -> None:
    """out[:rows] += left[:rows] @ right, where right is rank × rank."""
    if rank > HIGH_RANK:
        _add_by_blas(out, left, PLAIN, right, rows, rank, rank)
        return
    for j in range((rank + LANE - 1) // LANE):
        for i in range((rows + LANE - 1) // LANE):
            add_block(out, left, right, LANE * i, LANE * j, rank)


@kernel
def add_cross(out: np.ndarray, left: np.ndarray, right: np.ndarray, rows: int, rank: int) -> None:
    """out += left[:rows].T @ right[:rows]."""
    if rank > HIGH_RANK:
        _add_by_blas(out, left, TRANSPOSED, right, rank, rows, rank)
        return
    transposed = left.T
    for i in range((rank + LANE - 1) // LANE):
        for j in range((rank + LANE - 1) // LANE):
            add_block(out, transposed, right, LANE * i, LANE * j, rows)


@inlined
def add_lower_cross(
    out: np.ndarray, left: np.ndarray, right: np.ndarray, rows: int, rank: int
) -> None:
    """As `add_cross`, where only the lower triangle matters."""
    transposed = left.T
    for i in range((rank + LANE - 1) // LANE):
        for j in range(i + 1):
            if rank - LANE * i > HALF:
                add_block(out, transposed, right, LANE * i, LANE * j, rows)
            else:
                add_half_block(out, transposed, right, LANE * i, LANE * j, rows)


@inlined
def add_lower_gram(out: np.ndarray, tile: np.ndarray, rows: int, rank: int) -> None:
    """`add_lower_cross` of a tile with itself."""
    if rank > HIGH_RANK:
        dsyrk((UPPER, PLAIN, rank, rows, 1.0, tile, tile.shape[1], 1.0, out, out.shape[1]))
    else:
        add_lower_cross(out, tile, tile, rows, rank)


@inlined
def mirror_lower(matrix: np.ndarray, rank: int) -> None:
    # In strips, so that the columns that are written stay in cache.
    for first in range(0, rank, LANE):
        for r in range(first, rank):
            for s in range(first, min(first + LANE, r)):
                matrix[s, r] = matrix[r, s]


@inlined
def copy_row(target: np.ndarray, i: int, source: np.ndarray, k: int) -> None:
    """target[i] = source[k], between any dtypes."""
    for j in range(0, source.shape[1], LANE):
        store(target, i, j, widen(load(source, k, j, ONE_LANE)))


@kernel
def gram(rows: np.ndarray, rank: int) -> np.ndarray:
    """rows.T @ rows, (width, width)."""
    width, height = rows.shape[1], tile_height(rank)
    result, tile = np.zeros((width, width)), aligned_zeros(1, height, width)[0]
    for start in range(0, len(rows), height):
        count = min(height, len(rows) - start)
        for i in range(count):
            copy_row(tile, i, rows, start + i)
        add_lower_gram(result, tile, count, rank)
    mirror_lower(result, rank)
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


@inlined
def invert_by_cholesky(matrix: np.ndarray, rank: int, ridge: float) -> bool:
    """As `invert_positive`, by LAPACK. False, with the matrix spoilt, if it is not definite."""
    is_idle, failed = np.empty(rank, np.bool_), np.zeros(1, np.int32)
    for k in range(rank):
        is_idle[k] = not matrix[k, k] > 0
        matrix[k, k] = 1.0 if is_idle[k] else matrix[k, k] * (1 + ridge)
    # Fortran's upper triangle is our lower one.
    arguments = UPPER, rank, matrix, matrix.shape[1], failed
    dpotrf(arguments)
    if failed[0]:
        return False
    dpotri(arguments)
    for k in range(rank):
        if is_idle[k]:
            matrix[k, :] = matrix[:, k] = 0.0
    mirror_lower(matrix, rank)
    return True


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
