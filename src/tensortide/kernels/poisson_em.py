"""EM for the Poisson model: each count is shared among the components that explain it.

A mode's *counts* say how much of each row's total went to each component, and a component's *mass*
is their sum over the rows. A working row is its counts divided by the mode's *scales* and then by
its own sum, so that products of rows neither overflow nor vanish, whatever the order and sizes.
"""

import numpy as np

from tensortide.kernels.jit import kernel
from tensortide.kernels.mttkrp import RUN
from tensortide.kernels.rows import Lanes
from tensortide.kernels.vectors import load, prefetch_ahead, product, store, total, widen, zeros

WEIGHTS, OLD_SCALES, SCALES, SHARES = range(4)
"""A plan: the weight of each product of rows, the mode's scales before and after the update, and
each component's share of all counts."""

TINY = 1e-100
SMALLEST_VALUE = np.float32(1e-36)
# EM never leaves zero. So this part of every count goes to all components, in their shares.
SPREAD = 1e-4
# A mass that could fall without bound would take the weights out of float32's range.
_LEAST_SHARE = 1e-6
LEAST_MASS = SPREAD * _LEAST_SHARE


@kernel
def plan_e_step(
    masses: np.ndarray, scales: np.ndarray, rank: int, mode: int, latest: int
) -> tuple[np.ndarray, float]:
    """The plan for a mode, and the log of the unit of its weights. Updates the mode's scales.

    `masses` and `scales` are (order, width), and `latest` is the mode that was updated last.
    """
    order, width = masses.shape
    plan, whole, unit = np.empty((4, width)), TINY, TINY
    for r in range(width):
        weight = masses[latest, r]
        whole += weight
        for n in range(order):
            weight *= scales[n, r] / (masses[n, r] + TINY)
        unit = max(unit, weight)
        plan[WEIGHTS, r], plan[OLD_SCALES, r] = weight, scales[mode, r]
        plan[SCALES, r] = scales[mode, r] = masses[latest, r] + TINY
    for r in range(width):
        plan[WEIGHTS, r] /= unit
        plan[SHARES, r] = masses[latest, r] / whole + (_LEAST_SHARE if r < rank else 0)
    return plan, np.log(unit)


@kernel
def e_step(
    slices: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    others: tuple[np.ndarray, ...],
    own: np.ndarray,
    plan: np.ndarray,
    with_logs: bool,
    lanes: Lanes,
) -> np.ndarray:
    """Each component's share of each slice's values and, in a last column, Σ x log m."""
    width = own.shape[1]
    sums, weights = np.empty((len(starts), width + 1)), np.empty((1, width), own.dtype)
    store(weights, 0, 0, load(plan, WEIGHTS, 0, lanes))
    for i in range(len(starts)):
        row = load(own, slices[i], 0, lanes) * load(weights, 0, 0, lanes)
        slice_sum, logs = zeros(sums, lanes), 0.0
        for run in range(starts[i], stops[i], RUN):
            run_sum = zeros(values, lanes)
            for entry in range(run, min(run + RUN, stops[i])):
                prefetch_ahead(others, indices, entry, lanes)
                terms = row * product(others, indices, entry, lanes)
                value, expected = values[np.uint64(entry)], total(terms) + SMALLEST_VALUE
                run_sum += value * (terms * (np.float32(1) / expected))
                if with_logs:
                    logs += value * np.log(expected)
            slice_sum += widen(run_sum)
        store(sums, i, 0, slice_sum)
        sums[i, width] = logs
    return sums


@kernel
def set_counts(
    plan: np.ndarray,
    over_relaxation: float,
    slices: np.ndarray,
    sums: np.ndarray,
    own: np.ndarray,
    prior: np.ndarray,
    lanes: Lanes,
) -> np.ndarray:
    """Make working rows of the counts prior + sums.

    The step is 1 + over_relaxation times as long as EM's. Returns their masses, then what the rows'
    own sums add to Σ x log m, then the sum of the last column of `sums`.
    """
    width = own.shape[1]
    summary, masses = np.zeros((1, width + 2)), zeros(sums, lanes)
    shares, old_scales = load(plan, SHARES, 0, lanes), load(plan, OLD_SCALES, 0, lanes)
    reciprocals = 1.0 / load(plan, SCALES, 0, lanes)
    for i in range(len(slices)):
        assigned = load(sums, i, 0, lanes)
        added = total(assigned)
        counts = widen(load(prior, slices[i], 0, lanes)) + assigned
        counts += SPREAD * (added * shares - assigned)
        if over_relaxation:
            whole = total(counts)
            old = widen(load(own, slices[i], 0, lanes)) * old_scales
            old *= whole / (total(old) + TINY)
            counts *= counts / ((1 - over_relaxation) * counts + over_relaxation * old + TINY)
            counts *= whole / (total(counts) + TINY)
        masses += counts
        row = counts * reciprocals
        size = total(row) + TINY
        store(own, slices[i], 0, row * (1 / size))
        summary[0, width] += added * np.log(size)
        summary[0, width + 1] += sums[i, -1]
    store(summary, 0, 0, masses)
    return summary[0]


@kernel
def counts_of(rows: np.ndarray, scales: np.ndarray, totals: np.ndarray, lanes: Lanes) -> np.ndarray:
    """The counts of working rows, given each row's total. `scales` is (1, width)."""
    counts = np.empty(rows.shape)
    for i in range(len(rows)):
        row = widen(load(rows, i, 0, lanes)) * load(scales, 0, 0, lanes)
        store(counts, i, 0, row * (totals[i] / (total(row) + TINY)))
    return counts
