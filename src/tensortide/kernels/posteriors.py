"""A row's Gaussian posterior, from its normal equations and from what was known of it before.

Precisions are multiplied by the noise throughout. What was known has two parts: the mode's
hierarchical prior, with mean μ and diagonal precision Λ, and the row's earlier entries, with loss
½ (a − c)ᵀ D C D (a − c) − pull · (a − c). D is diagonal, and the correlation C is the mode's.

Eight slices are solved at once. Every working array has a column for each, so a row of it is one
vector, and a matrix is flattened.
"""

import math
from typing import Any

import numpy as np

from tensortide.kernels import losses
from tensortide.kernels.dense import ONE_LANE
from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.normal_equations import CURVATURE, DEVIANCE, VECTORS, WEIGHT
from tensortide.kernels.vectors import LANE, load, store, total, zeros

TOTALS, OFFSET, SQUARED_OFFSET, FREEDOM, EVIDENCE, ENERGY, HESSIAN = range(7)
"""The rows of a summary. After the totals come sums over slices, by column, of: a − μ; its square;
the share of the precision that is not Λ; that precision; a² Σ h z²; and Σ h zzᵀ."""

UNCERTAINTY, COMPLEXITY = VECTORS, VECTORS + 1
"""After WEIGHT, CURVATURE and DEVIANCE, the totals hold what the variances add to the deviance on
average, and twice the divergence of the posteriors from their priors."""

# No pivot of a positive definite matrix is taken as less than this share of its diagonal entry.
_LEAST_PIVOT = 1e-12
_LEAST_PRODUCT = 1e-100
_DESCENTS = 8
# In one step a positive factor keeps this share at least, and a logarithm moves this far at most.
_LEAST_KEPT = 0.25
_LONGEST_LOG_STEP = 1.5


@inlined
def _get(array: np.ndarray, row: int) -> Any:
    return load(array, row, 0, ONE_LANE)


@inlined
def _add(array: np.ndarray, row: int, term: Any) -> None:
    store(array, row, 0, _get(array, row) + term)


@inlined
def _solve(system: np.ndarray, gradient: np.ndarray, step: np.ndarray) -> None:
    """By LDLᵀ, which leaves L, D⁻¹ and DLᵀ in the system."""
    size = len(step)
    for r in range(size):
        own = r * size
        pivot, moved = _get(system, own + r), _get(gradient, r)
        for s in range(r):
            entry = _get(system, own + s)
            for k in range(s):
                entry -= _get(system, k * size + r) * _get(system, s * size + k)
            multiple = entry * _get(system, s * size + s)
            store(system, s * size + r, 0, entry)
            store(system, own + s, 0, multiple)
            pivot, moved = pivot - entry * multiple, moved - multiple * _get(step, s)
        store(step, r, 0, pivot)
        for lane in range(LANE):
            system[own + r, lane] = 1 / max(step[r, lane], _LEAST_PIVOT * system[own + r, lane])
        store(step, r, 0, moved)
    for r in range(size - 1, -1, -1):
        moved = _get(step, r)
        for s in range(r + 1, size):
            moved -= _get(system, r * size + s) * _get(step, s)
        store(step, r, 0, moved * _get(system, r * size + r))


@inlined
def _descend(system: np.ndarray, gradient: np.ndarray, step: np.ndarray, row: np.ndarray) -> None:
    """By coordinate descent, so that row + step stays positive."""
    size = len(step)
    for r in range(size):
        store(step, r, 0, zeros(step, ONE_LANE))
    for _ in range(_DESCENTS):
        for r in range(size):
            before = _get(step, r)
            store(step, r, 0, before + _get(gradient, r) / _get(system, r * size + r))
            for lane in range(LANE):
                step[r, lane] = max(step[r, lane], (_LEAST_KEPT - 1) * row[r, lane])
            change = before - _get(step, r)
            for s in range(size):
                _add(gradient, s, change * _get(system, r * size + s))


@inlined
def _bend(told: np.ndarray, step: np.ndarray) -> Any:
    """stepᵀ (Σ h zzᵀ) step."""
    result, position = zeros(step, ONE_LANE), VECTORS + 2 * len(step)
    for r in range(len(step)):
        below = zeros(step, ONE_LANE)
        for s in range(r):
            below += _get(told, position + s) * _get(step, s)
        result += _get(step, r) * (2.0 * below + _get(told, position + r) * _get(step, r))
        position += r + 1
    return result


@inlined
def _correlated(correlation: np.ndarray, r: int, away: np.ndarray) -> Any:
    result = zeros(away, ONE_LANE)
    for s in range(len(away)):
        result += correlation[r, s] * _get(away, s)
    return result


@inlined
def _into_lane(array: np.ndarray, lane: int, source: np.ndarray, row: int) -> None:
    for k in range(len(array)):
        array[k, lane] = source[np.uint64(row), k]


@kernel
def update_rows(
    slices: np.ndarray,
    sums: np.ndarray,
    own: np.ndarray,
    prior: np.ndarray,
    mean: np.ndarray,
    shrinkage: np.ndarray,
    correlation: np.ndarray,
    noise: float,
    uncertain: int,
    loss: int,
) -> np.ndarray:
    """One Newton step for each slice. `prior` holds D, c and the pull. Returns the summary.

    Only the first `uncertain` columns get a variance.
    """
    size, width, columns = len(mean), (own.shape[1] - LANE) // 2, sums.shape[1]
    summary = np.zeros((HESSIAN + size, max(size, COMPLEXITY + 1)))
    told, past, system = (
        np.empty((columns, LANE)),
        np.empty((3 * size, LANE)),
        np.empty((size**2, LANE)),
    )
    vectors, scalars = np.empty((6, size, LANE)), np.empty((1, LANE))
    row, away, gradient, step = vectors[0], vectors[1], vectors[2], vectors[3]
    precisions, ratios = vectors[4], vectors[5]
    all_told, by_column = np.zeros((columns, LANE)), np.zeros((HESSIAN * size, LANE))
    nothing = zeros(row, ONE_LANE)
    for first in range(0, len(slices), LANE):
        count = min(LANE, len(slices) - first)
        if count < LANE:
            # A spare lane is a row at the mean, of which nothing is known. It adds to no sum.
            for k in range(columns):
                store(told, k, 0, nothing)
            for k in range(3 * size):
                store(past, k, 0, nothing)
            for r in range(size):
                store(row, r, 0, nothing + mean[r])
        for lane in range(count):
            _into_lane(told, lane, sums, first + lane)
            _into_lane(past, lane, prior, slices[first + lane])
            _into_lane(row, lane, own, slices[first + lane])
        for k in range(columns):
            _add(all_told, k, _get(told, k))
        for r in range(size):
            store(away, r, 0, _get(past, r) * (_get(row, r) - _get(past, size + r)))

        position = VECTORS + 2 * size
        for r in range(size):
            a, root, spread = _get(row, r), _get(past, r), _get(told, VECTORS + size + r)
            force = _get(told, VECTORS + r) + _get(past, 2 * size + r)
            force -= spread * a + shrinkage[r] * (a - mean[r])
            store(gradient, r, 0, force - root * _correlated(correlation, r, away))
            for s in range(r + 1):
                entry = _get(told, position + s) + root * _get(past, s) * correlation[r, s]
                store(system, r * size + s, 0, entry)
                store(system, s * size + r, 0, entry)
            _add(system, r * size + r, spread + shrinkage[r])
            store(precisions, r, 0, _get(system, r * size + r))
            position += r + 1

        if losses.needs_nonnegative(loss):
            _descend(system, gradient, step, row)
        else:
            _solve(system, gradient, step)
        bend, length = _bend(told, step), nothing + 1.0
        if losses.is_logarithmic(loss):
            store(scalars, 0, 0, _get(told, CURVATURE) / (bend + 1e-300))
            for lane in range(LANE):
                scalars[0, lane] = min(1.0, _LONGEST_LOG_STEP * math.sqrt(scalars[0, lane]))
            length = _get(scalars, 0)

        deviance = _get(told, DEVIANCE) + length * length * bend
        uncertainty, distance, position = nothing, nothing, VECTORS + 2 * size
        for r in range(size):
            root, precision, moved = _get(past, r), _get(precisions, r), length * _get(step, r)
            a, known, inverse = _get(row, r) + moved, shrinkage[r] + root * root, 1.0 / precision
            offset, variance = a - mean[r], inverse * (noise if r < uncertain else 0.0)
            store(row, r, 0, a)
            store(precisions, r, 0, variance)
            store(ratios, r, 0, known * inverse)
            _add(away, r, root * moved)
            _add(by_column, OFFSET * size + r, offset)
            _add(by_column, SQUARED_OFFSET * size + r, offset * offset)
            _add(by_column, FREEDOM * size + r, (precision - shrinkage[r]) * inverse)
            _add(by_column, EVIDENCE * size + r, precision - shrinkage[r])
            _add(by_column, ENERGY * size + r, _get(told, position + r) * a * a)
            deviance -= 2.0 * moved * _get(told, VECTORS + r)
            uncertainty += _get(told, VECTORS + size + r) * a * a + (precision - known) * variance
            distance += shrinkage[r] * offset * offset
            distance -= 2.0 * _get(past, 2 * size + r) * (a - _get(past, size + r))
            position += r + 1
        for r in range(size):
            distance += _get(away, r) * _correlated(correlation, r, away)
        store(scalars, 0, 0, deviance)
        summary[TOTALS, UNCERTAINTY] += total(uncertainty)
        summary[TOTALS, COMPLEXITY] += total(distance) / noise
        for lane in range(count):
            at = np.uint64(slices[first + lane])
            for r in range(size):
                own[at, r], own[at, np.uint64(width + r)] = row[r, lane], precisions[r, lane]
            summary[TOTALS, DEVIANCE] += max(0.0, scalars[0, lane])
            summary[TOTALS, COMPLEXITY] += _narrowing(ratios, lane)

    summary[TOTALS, WEIGHT] = total(_get(all_told, WEIGHT))
    summary[TOTALS, CURVATURE] = total(_get(all_told, CURVATURE))
    position = VECTORS + 2 * size
    for r in range(size):
        for kind in range(OFFSET, HESSIAN):
            summary[kind, r] = total(_get(by_column, kind * size + r))
        for s in range(r + 1):
            summary[HESSIAN + r, s] = total(_get(all_told, position + s))
        position += r + 1
    return summary


@inlined
def _narrowing(ratios: np.ndarray, lane: int) -> float:
    """Σ (q − 1 − log q) over a slice's ratios q of the precision before to that after."""
    result, product = 0.0, 1.0
    for r in range(len(ratios)):
        # One logarithm does for many columns, as long as their product is far from underflow.
        if product * ratios[r, lane] < _LEAST_PRODUCT:
            result, product = result - math.log(product), 1.0
        result, product = result + ratios[r, lane] - 1, product * ratios[r, lane]
    return result - math.log(product)
