"""EM for the Poisson model: each count is shared among the components that explain it.

A mode's *counts* say how much of each row's total went to each component, and a component's *mass*
is their sum over the rows. A working row is its counts divided by the mode's *scales* and then by
its own sum, so that products of rows neither overflow nor vanish, whatever the order and sizes.
"""

from typing import Any

import numpy as np

from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.mttkrp import RUN
from tensortide.kernels.random import uniform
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
        counts = _spread(widen(load(prior, slices[i], 0, lanes)), assigned, added * shares)
        if over_relaxation:
            whole = total(counts)
            old = widen(load(own, slices[i], 0, lanes)) * old_scales
            old *= whole / (total(old) + TINY)
            counts *= counts / ((1 - over_relaxation) * counts + over_relaxation * old + TINY)
            counts *= whole / (total(counts) + TINY)
        masses += counts
        summary[0, width] += added * _store_row(own, slices[i], counts * reciprocals)
        summary[0, width + 1] += sums[i, -1]
    store(summary, 0, 0, masses)
    return summary[0]


@kernel
def start_counts(
    plan: np.ndarray,
    added: np.ndarray,
    splits: np.ndarray,
    own: np.ndarray,
    prior: np.ndarray,
    lanes: Lanes,
) -> float:
    """As `set_counts`, with each slice's `added` shared out in the proportions of its row of
    `splits`, or of the only one. Returns what the rows' own sums add to Σ x log m."""
    shares, reciprocals = load(plan, SHARES, 0, lanes), 1.0 / load(plan, SCALES, 0, lanes)
    logs = 0.0
    for i in range(len(own)):
        assigned = _assigned(added, splits, i, lanes)
        counts = _spread(widen(load(prior, i, 0, lanes)), assigned, added[i] * shares)
        logs += added[i] * _store_row(own, i, counts * reciprocals)
    return logs


@kernel
def assigned_masses(added: np.ndarray, splits: np.ndarray, lanes: Lanes) -> np.ndarray:
    """What `start_counts` gives to each component."""
    result = np.zeros((1, splits.shape[1]))
    masses = zeros(result, lanes)
    for i in range(len(added)):
        masses += _assigned(added, splits, i, lanes)
    store(result, 0, 0, masses)
    return result[0]


@inlined
def _assigned(added: np.ndarray, splits: np.ndarray, i: int, lanes: Lanes) -> Any:
    split = widen(load(splits, min(i, len(splits) - 1), 0, lanes))
    return split * (added[i] / (total(split) + TINY))


@inlined
def _spread(prior: Any, assigned: Any, even: Any) -> Any:
    return prior + assigned + SPREAD * (even - assigned)


@inlined
def _store_row(own: np.ndarray, i: int, row: Any) -> float:
    """Returns the log of the sum that the row is divided by."""
    size = total(row) + TINY
    store(own, i, 0, row * (1 / size))
    return np.log(size)


@kernel
def scale_counts(
    rows: np.ndarray, of_rows: np.ndarray, of_columns: np.ndarray, lanes: Lanes
) -> tuple[np.ndarray, np.ndarray]:
    """Multiply in place by `of_rows` (each, or one for all) and `of_columns` (1, width). Returns
    the sums of the rows and of the columns."""
    totals, result = np.empty(len(rows)), np.empty((1, rows.shape[1]))
    masses, factors = zeros(result, lanes), load(of_columns, 0, 0, lanes)
    for i in range(len(rows)):
        counts = widen(load(rows, i, 0, lanes)) * factors * of_rows[min(i, len(of_rows) - 1)]
        store(rows, i, 0, counts)
        totals[i] = total(counts)
        masses += counts
    store(result, 0, 0, masses)
    return totals, result[0]


@kernel
def counts_of(
    rows: np.ndarray, scales: np.ndarray, totals: np.ndarray, out: np.ndarray, lanes: Lanes
) -> None:
    """The counts of working rows, given each row's total. `scales` has the mode's scales and, in a
    second row, what to multiply the counts by."""
    before, after = load(scales, 0, 0, lanes), load(scales, 1, 0, lanes)
    for i in range(len(rows)):
        row = widen(load(rows, i, 0, lanes)) * before
        store(out, i, 0, row * (totals[i] / (total(row) + TINY)) * after)


@kernel
def gained_shares(counts: np.ndarray, earlier: np.ndarray, rank: int, out: np.ndarray) -> None:
    """Each component's share of what each row has beyond `earlier`."""
    gains = np.empty(rank)
    for i in range(len(counts)):
        whole = 0.0
        for r in range(rank):
            gains[r] = max(np.float64(counts[i, r]) - earlier[i, r], TINY)
            whole += gains[r]
        for r in range(rank):
            out[i, r] = gains[r] / whole


@kernel
def blur(splits: np.ndarray, even: np.ndarray, extras: np.ndarray, key: int) -> None:
    """Add `even` to the first columns, and set the next ones to 0.5 to 1.5 times `extras`."""
    rank = len(even)
    for i in range(len(splits)):
        for r in range(rank):
            splits[i, r] += even[r]
        for r in range(len(extras)):
            splits[i, rank + r] = extras[r] * (0.5 + uniform(key, i * len(extras) + r))
