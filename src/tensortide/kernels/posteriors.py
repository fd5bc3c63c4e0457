"""A row's Gaussian posterior, from its normal equations and from what was known of it before.

Precisions are multiplied by the noise throughout. What was known has two parts: the mode's
hierarchical prior, with mean μ and diagonal precision Λ, and the row's earlier entries, with loss
½ (a − c)ᵀ D C D (a − c) − pull · (a − c). D is diagonal, and the correlation C is the mode's.
"""

import math

import numpy as np

from tensortide.kernels import losses
from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.normal_equations import CURVATURE, DEVIANCE, VECTORS, WEIGHT
from tensortide.kernels.vectors import LANE

TOTALS, OFFSET, SQUARED_OFFSET, FREEDOM, EVIDENCE, ENERGY, HESSIAN = range(7)
"""The rows of a summary. After the totals come sums over slices, by column, of: a − μ; its square;
the share of the precision that is not Λ; that precision; a² Σ h z²; and Σ h zzᵀ."""

UNCERTAINTY, COMPLEXITY = VECTORS, VECTORS + 1
"""After WEIGHT, CURVATURE and DEVIANCE, the totals hold what the variances add to the deviance on
average, and twice the divergence of the posteriors from their priors."""

# No pivot of a positive definite matrix is taken as less than this share of its diagonal entry.
_LEAST_PIVOT = 1e-12
_DESCENTS = 8
# In one step a positive factor keeps this share at least, and a logarithm moves this far at most.
_LEAST_KEPT = 0.25
_LONGEST_LOG_STEP = 1.5


@inlined
def _solve(system: np.ndarray, gradient: np.ndarray, step: np.ndarray) -> None:
    """By LDLᵀ, which leaves L, D⁻¹ and DLᵀ in the system."""
    size = len(step)
    for r in range(size):
        pivot, step[r] = system[r, r], gradient[r]
        for s in range(r):
            entry = system[r, s]
            for k in range(s):
                entry -= system[k, r] * system[s, k]
            system[s, r], system[r, s] = entry, entry * system[s, s]
            pivot -= entry * system[r, s]
            step[r] -= system[r, s] * step[s]
        system[r, r] = 1 / max(pivot, _LEAST_PIVOT * system[r, r])
    for r in range(size - 1, -1, -1):
        for s in range(r + 1, size):
            step[r] -= system[r, s] * step[s]
        step[r] *= system[r, r]


@inlined
def _descend(system: np.ndarray, gradient: np.ndarray, step: np.ndarray, row: np.ndarray) -> None:
    """By coordinate descent, so that row + step stays positive."""
    step[:] = 0.0
    for _ in range(_DESCENTS):
        for r in range(len(step)):
            moved = max(step[r] + gradient[r] / system[r, r], (_LEAST_KEPT - 1) * row[r])
            change, step[r] = moved - step[r], moved
            for s in range(len(step)):
                gradient[s] -= change * system[r, s]


@inlined
def _quadratic(matrix: np.ndarray, vector: np.ndarray) -> float:
    result = 0.0
    for r in range(len(vector)):
        below = 0.0
        for s in range(r):
            below += matrix[r, s] * vector[s]
        result += vector[r] * (2 * below + matrix[r, r] * vector[r])
    return result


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
    size, width = len(mean), (own.shape[1] - LANE) // 2
    summary = np.zeros((HESSIAN + size, max(size, COMPLEXITY + 1)))
    hessian, system = np.empty((size, size)), np.empty((size, size))
    row, root, away = np.empty(size), np.empty(size), np.empty(size)
    gradient, step, precision = np.empty(size), np.empty(size), np.empty(size)
    for i in range(len(slices)):
        at, position, has_past = slices[i], VECTORS + 2 * size, False
        for r in range(size):
            row[r], root[r], spread = own[at, r], prior[at, r], sums[i, VECTORS + size + r]
            away[r] = root[r] * (row[r] - prior[at, size + r])
            has_past |= root[r] > 0
            gradient[r] = sums[i, VECTORS + r] + prior[at, 2 * size + r]
            gradient[r] -= spread * row[r] + shrinkage[r] * (row[r] - mean[r])
            for s in range(r + 1):
                hessian[r, s] = sums[i, np.uint64(position + s)]
                summary[HESSIAN + r, s] += hessian[r, s]
                system[r, s] = system[s, r] = hessian[r, s] + root[r] * root[s] * correlation[r, s]
            position += r + 1
            system[r, r] += spread + shrinkage[r]
            precision[r] = system[r, r]
        for r in range(size if has_past else 0):
            for s in range(size):
                gradient[s] -= root[s] * correlation[r, s] * away[r]

        if losses.needs_nonnegative(loss):
            _descend(system, gradient, step, row)
        else:
            _solve(system, gradient, step)
        bend, length = _quadratic(hessian, step), 1.0
        if losses.is_logarithmic(loss):
            length = min(1.0, _LONGEST_LOG_STEP * math.sqrt(sums[i, CURVATURE] / (bend + 1e-300)))

        deviance, uncertainty = sums[i, DEVIANCE] + length * length * bend, 0.0
        distance = narrowing = 0.0
        for r in range(size):
            moved, known = length * step[r], shrinkage[r] + root[r] * root[r]
            a, variance = row[r] + moved, noise / precision[r] if r < uncertain else 0.0
            own[at, r], own[at, width + r] = a, variance
            offset, away[r] = a - mean[r], away[r] + root[r] * moved
            summary[OFFSET, r] += offset
            summary[SQUARED_OFFSET, r] += offset * offset
            summary[FREEDOM, r] += 1 - shrinkage[r] / precision[r]
            summary[EVIDENCE, r] += precision[r] - shrinkage[r]
            summary[ENERGY, r] += hessian[r, r] * a * a
            deviance -= 2 * moved * sums[i, VECTORS + r]
            uncertainty += sums[i, VECTORS + size + r] * a * a + (precision[r] - known) * variance
            distance += shrinkage[r] * offset * offset
            distance -= 2 * prior[at, 2 * size + r] * (a - prior[at, size + r])
            narrowing += math.log(precision[r] / known) + known / precision[r] - 1
        if has_past:
            distance += _quadratic(correlation, away)
        summary[TOTALS, WEIGHT] += sums[i, WEIGHT]
        summary[TOTALS, CURVATURE] += sums[i, CURVATURE]
        summary[TOTALS, DEVIANCE] += max(0.0, deviance)
        summary[TOTALS, UNCERTAINTY] += uncertainty
        summary[TOTALS, COMPLEXITY] += narrowing + distance / noise
    return summary
