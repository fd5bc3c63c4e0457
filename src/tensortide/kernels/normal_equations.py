"""Each slice's normal equations over its observed cells, when the other rows are uncertain.

A row holds its means, their variances and its weight, each padded to a multiple of 8. For an entry,
z is the product of the other modes' rows, and h the curvature of its loss times the weight of the
last of those rows.
"""

import numpy as np

from tensortide.kernels import losses
from tensortide.kernels.dense import ONE_LANE, TILE, add_cross
from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.vectors import LANE, load, store, total

WEIGHT, CURVATURE, DEVIANCE, VECTORS = range(4)
"""A slice's sums: Σ weight, Σ h and Σ deviance; then, each `columns` long, −Σ ∂f/∂m z and
Σ h var(z); then the lower triangle of Σ h zzᵀ."""


@inlined
def _deviance(loss: int, x: float, m: float) -> float:
    return 2 * (losses.value(loss, x, m) - losses.least_value(loss, x))


@kernel
def constant_deviance(loss: int, values: np.ndarray, m: float) -> float:
    """The deviance of a model that is m everywhere."""
    deviance = 0.0
    for x in values:
        deviance += _deviance(loss, x, m)
    return deviance


@inlined
def _multiply(
    tile: np.ndarray, rows: np.ndarray, indices: np.ndarray, mode: int, first: int, count: int
) -> None:
    """Multiply the tile's rows by those that entries from `first` on have in one other mode."""
    width = tile.shape[1] // 2
    for e in range(count):
        row = np.int64(indices[np.uint64(first + e), np.uint64(mode)])
        for j in range(0, width, LANE):
            mean, variance = load(rows, row, j, ONE_LANE), load(rows, row, width + j, ONE_LANE)
            if mode:
                z, spread = load(tile, e, j, ONE_LANE), load(tile, e, width + j, ONE_LANE)
                mean, variance = z * mean, spread * (mean * mean + variance) + z * z * variance
            store(tile, e, j, mean)
            store(tile, e, width + j, variance)


@kernel
def normal_equations(
    slices: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    others: tuple[np.ndarray, ...],
    own: np.ndarray,
    columns: int,
    loss: int,
    least: float,
) -> np.ndarray:
    """The sums of each slice. Model values count as at least `least`."""
    width, last = (own.shape[1] - LANE) // 2, others[-1]
    sums = np.empty((len(slices), VECTORS + 2 * columns + columns * (columns + 1) // 2))
    tile, weighted = np.empty((TILE, 2 * width)), np.empty((TILE, width))
    hessian, vectors = np.empty((width, width)), np.empty((2, width))
    for i in range(len(slices)):
        hessian[:] = 0.0
        vectors[:] = 0.0
        weight_sum = h_sum = deviance = 0.0
        for first in range(starts[i], stops[i], TILE):
            count = min(TILE, stops[i] - first)
            for mode in range(len(others)):
                _multiply(tile, others[mode], indices, mode, first, count)
            for e in range(count):
                terms = load(tile, e, 0, ONE_LANE) * load(own, slices[i], 0, ONE_LANE)
                for j in range(LANE, width, LANE):
                    terms += load(tile, e, j, ONE_LANE) * load(own, slices[i], j, ONE_LANE)
                x, m = values[np.uint64(first + e)], max(total(terms), least)
                weight = last[indices[np.uint64(first + e), len(others) - 1], 2 * width]
                slope = weight * losses.derivative(loss, x, m)
                h = weight * losses.curvature(loss, m)
                weight_sum, h_sum = weight_sum + weight, h_sum + h
                deviance += weight * _deviance(loss, x, m)
                for j in range(0, width, LANE):
                    z, spread = load(tile, e, j, ONE_LANE), load(tile, e, width + j, ONE_LANE)
                    store(weighted, e, j, h * z)
                    store(vectors, 0, j, load(vectors, 0, j, ONE_LANE) - slope * z)
                    store(vectors, 1, j, load(vectors, 1, j, ONE_LANE) + h * spread)
            add_cross(hessian, weighted, tile, count, columns)

        sums[i, WEIGHT], sums[i, CURVATURE], sums[i, DEVIANCE] = weight_sum, h_sum, deviance
        position = VECTORS + 2 * columns
        for r in range(columns):
            sums[i, VECTORS + r], sums[i, VECTORS + columns + r] = vectors[0, r], vectors[1, r]
            for s in range(r + 1):
                sums[i, np.uint64(position + s)] = hessian[r, s]
            position += r + 1
    return sums
