"""Each slice's normal equations over its observed cells, when the other rows are uncertain.

A row holds its means, their variances and its weight, each padded to a multiple of 8. For an entry,
z is the product of the other modes' rows, and h the curvature of its loss times the weight of the
last of those rows.
"""

import numpy as np

from tensortide.kernels import losses
from tensortide.kernels.dense import ONE_LANE, TILE, add_lower_cross, aligned_zeros
from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.vectors import LANE, load, store, total, zeros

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
    tile: np.ndarray,
    spreads: np.ndarray,
    terms: np.ndarray,
    others: tuple[np.ndarray, ...],
    indices: np.ndarray,
    first: int,
    count: int,
    own: np.ndarray,
    at: int,
) -> None:
    """A row of each for each entry from `first` on: z, var(z), and 8 terms of its model value."""
    width = tile.shape[1]
    for lane in range(width // LANE):
        j = LANE * lane
        means = load(own, at, j, ONE_LANE)
        for e in range(count):
            entry = np.uint64(first + e)
            row = indices[entry, 0]
            z, spread = load(others[0], row, j, ONE_LANE), load(others[0], row, width + j, ONE_LANE)
            for mode in range(1, len(others)):
                rows, row = others[mode], indices[entry, mode]
                mean, variance = load(rows, row, j, ONE_LANE), load(rows, row, width + j, ONE_LANE)
                z, spread = z * mean, spread * (mean * mean + variance) + z * z * variance
            store(tile, e, j, z)
            store(spreads, e, j, spread)
            store(terms, e, 0, load(terms, e, 0, ONE_LANE) + z * means if lane else z * means)


@inlined
def _at_value(loss: int, x: float, m: float) -> tuple[float, float, float]:
    """The loss's derivative, its curvature and the deviance."""
    return losses.derivative(loss, x, m), losses.curvature(loss, m), _deviance(loss, x, m)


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
    tiles, terms = aligned_zeros(3, TILE, width), aligned_zeros(1, TILE, LANE)[0]
    tile, spreads, weighted = tiles[0], tiles[1], tiles[2]
    hessian = aligned_zeros(1, width, width)[0]
    vectors, scalars = np.empty((2, width)), np.empty((2, TILE))
    nothing = zeros(hessian, ONE_LANE)
    for i in range(len(slices)):
        for lane in range(width // LANE):
            store(vectors, 0, LANE * lane, nothing)
            store(vectors, 1, LANE * lane, nothing)
            for r in range(LANE * lane, columns):
                store(hessian, r, LANE * lane, nothing)
        weight_sum = h_sum = deviance = 0.0
        first, stop, at = starts[i], stops[i], slices[i]
        while first < stop:
            count = min(TILE, stop - first)
            _multiply(tile, spreads, terms, others, indices, first, count, own, at)
            for e in range(count):
                entry = np.uint64(first + e)
                x, m = values[entry], max(total(load(terms, e, 0, ONE_LANE)), least)
                weight = last[indices[entry, len(others) - 1], np.uint64(2 * width)]
                # Apart, the commonest loss is compiled without the tests for the others.
                if loss == losses.GAUSSIAN:
                    slope, curvature, misfit = _at_value(losses.GAUSSIAN, x, m)
                else:
                    slope, curvature, misfit = _at_value(loss, x, m)
                scalars[0, e], scalars[1, e] = weight * slope, weight * curvature
                weight_sum, h_sum = weight_sum + weight, h_sum + weight * curvature
                deviance += weight * misfit
            for lane in range(width // LANE):
                j = LANE * lane
                gradient, spread = load(vectors, 0, j, ONE_LANE), load(vectors, 1, j, ONE_LANE)
                for e in range(count):
                    z, h = load(tile, e, j, ONE_LANE), scalars[1, e]
                    store(weighted, e, j, h * z)
                    gradient -= scalars[0, e] * z
                    spread += h * load(spreads, e, j, ONE_LANE)
                store(vectors, 0, j, gradient)
                store(vectors, 1, j, spread)
            add_lower_cross(hessian, weighted, tile, count, columns)
            first += TILE

        sums[i, WEIGHT], sums[i, CURVATURE], sums[i, DEVIANCE] = weight_sum, h_sum, deviance
        position = VECTORS + 2 * columns
        for r in range(columns):
            sums[i, VECTORS + r], sums[i, VECTORS + columns + r] = vectors[0, r], vectors[1, r]
            for s in range(r + 1):
                sums[i, np.uint64(position + s)] = hessian[r, s]
            position += r + 1
    return sums
