"""OnlineGCP's history term ½ ‖[[Ā]] − [[A]]‖², with weighted rows, from R×R Grams.

`rows` (A) and `previous` (Ā) hold all modes, mode n from bounds[n] on. `fixed` has each mode's Gram
of further rows that do not move, and `grams` (order, 2, width, width) its AᵀA and ĀᵀA.
"""

import numpy as np

from tensortide.kernels.dense import ONE_LANE, TILE, add_cross, add_product, copy_row
from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.vectors import LANE, load, store, widen

SQUARE, CROSS = range(2)


@inlined
def _weigh_row(tile: np.ndarray, i: int, rows: np.ndarray, row: int, weight: float) -> None:
    for j in range(0, rows.shape[1], LANE):
        store(tile, i, j, weight * widen(load(rows, row, j, ONE_LANE)))


@kernel
def refresh_grams(
    grams: np.ndarray,
    first_mode: int,
    stop_mode: int,
    rows: np.ndarray,
    previous: np.ndarray,
    weights: np.ndarray,
    bounds: np.ndarray,
    fixed: np.ndarray,
    rank: int,
) -> None:
    weighted, plain = np.empty((TILE, rows.shape[1])), np.empty((TILE, rows.shape[1]))
    for mode in range(first_mode, stop_mode):
        for kind, source in ((SQUARE, rows), (CROSS, previous)):
            for r in range(rank):
                copy_row(grams[mode, kind], r, fixed[mode], r)
            for start in range(bounds[mode], bounds[mode + 1], TILE):
                count = min(TILE, bounds[mode + 1] - start)
                for i in range(count):
                    _weigh_row(weighted, i, source, start + i, weights[start + i])
                    copy_row(plain, i, rows, start + i)
                add_cross(grams[mode, kind], weighted, plain, count, rank)


@kernel
def add_history_gradient(
    gradient: np.ndarray,
    first_mode: int,
    stop_mode: int,
    rows: np.ndarray,
    previous: np.ndarray,
    weights: np.ndarray,
    bounds: np.ndarray,
    grams: np.ndarray,
    rank: int,
) -> None:
    """Add A ⊛AᵀA − Ā ⊛ĀᵀA, each row times its weight."""
    width = rows.shape[1]
    weighted, sums = np.zeros((TILE, width)), np.zeros((TILE, width))
    for mode in range(first_mode, stop_mode):
        for kind, source, sign in ((SQUARE, rows, 1.0), (CROSS, previous, -1.0)):
            others = np.ones((width, width))
            for other in range(len(grams)):
                if other != mode:
                    for r in range(rank):
                        for s in range(width):
                            others[r, s] *= grams[other, kind, r, s]
            for start in range(bounds[mode], bounds[mode + 1], TILE):
                count = min(TILE, bounds[mode + 1] - start)
                for i in range(count):
                    _weigh_row(weighted, i, source, start + i, sign * weights[start + i])
                    copy_row(sums, i, gradient, start + i)
                add_product(sums, weighted, others, count, rank)
                for i in range(count):
                    copy_row(gradient, start + i, sums, i)
