"""EM for the Poisson model: each count is shared among the components that explain it.

A mode's *counts* say how much of each row's total went to each component, and a component's *mass*
is their sum over the rows. A working row is its counts divided by the mode's *scales* and then by
its own sum, so that products of rows neither overflow nor vanish, whatever the order and sizes.
"""

from typing import Any

import numpy as np

from tensortide.kernels.dense import ONE_LANE
from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.mttkrp import RUN
from tensortide.kernels.random import uniform
from tensortide.kernels.rows import Lanes
from tensortide.kernels.vectors import (
    LANE,
    load,
    prefetch_ahead,
    product,
    store,
    total,
    widen,
    zeros,
)

WEIGHTS, OLD_SCALES, SCALES, SHARES = range(4)
"""A plan: the weight of each product of rows, the mode's scales before and after the update, and
each component's share of all counts."""

MASSES, MODE_SCALES, RESTS, ROW_LOGS = range(4)
"""A tally (4, order, width) has each mode's masses, its scales, the masses of its untouched rows
and, in a first column, what its rows' own sums add to Σ x log m."""

TINY = 1e-100
SMALLEST_VALUE = np.float32(1e-36)
# EM never leaves zero. So this part of every count goes to all components, in their shares.
SPREAD = 1e-4
# A mass that could fall without bound would take the weights out of float32's range.
_LEAST_SHARE = 1e-6
_LEAST_MASS = SPREAD * _LEAST_SHARE
# No product of a number in this range and a float32 leaves float64's.
_SMALLEST_PRODUCT, _LARGEST_PRODUCT = 1e-100, 1e100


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
    """Each component's share of each slice's values, and a column that adds up to Σ x log m."""
    width = own.shape[1]
    sums, weights = np.empty((len(starts), width + 1)), np.empty((1, width), own.dtype)
    store(weights, 0, 0, load(plan, WEIGHTS, 0, lanes))
    logs, unlogged = 0.0, 1.0
    for i in range(len(starts)):
        row = load(own, slices[i], 0, lanes) * load(weights, 0, 0, lanes)
        slice_sum = zeros(sums, lanes)
        for run in range(starts[i], stops[i], RUN):
            run_sum = zeros(values, lanes)
            for entry in range(run, min(run + RUN, stops[i])):
                prefetch_ahead(others, indices, entry, lanes)
                terms = row * product(others, indices, entry, lanes)
                value, expected = values[np.uint64(entry)], total(terms) + SMALLEST_VALUE
                run_sum += value * (terms * (np.float32(1) / expected))
                if with_logs:
                    logs, unlogged = _add_log(logs, unlogged, value, expected)
            slice_sum += widen(run_sum)
        store(sums, i, 0, slice_sum)
        sums[i, width] = 0
    sums[:1, width] = logs + np.log(unlogged)
    return sums


@inlined
def _add_log(logs: float, unlogged: float, count: float, number: float) -> tuple[float, float]:
    """Add count × log(number) to logs + log(unlogged). Most counts are 1, and need no logarithm."""
    if count != 1:
        return logs + count * np.log(number), unlogged
    unlogged *= number
    if _SMALLEST_PRODUCT < unlogged < _LARGEST_PRODUCT:
        return logs, unlogged
    return logs + np.log(unlogged), 1.0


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
def record_pass(tally: np.ndarray, mode: int, summary: np.ndarray, roots: np.ndarray) -> float:
    """Enter what `set_counts` returned, and put the square roots of its masses in `roots`. Returns
    how far those have moved, squared."""
    width, change = len(roots), 0.0
    for r in range(width):
        tally[MASSES, mode, r] = tally[RESTS, mode, r] + summary[r]
        change += (np.sqrt(summary[r]) - roots[r]) ** 2
        roots[r] = np.sqrt(summary[r])
    tally[ROW_LOGS, mode, 0] = summary[width]
    return change


@kernel
def start_counts(
    bounds: np.ndarray,
    prior: np.ndarray,
    prior_masses: np.ndarray,
    rest: np.ndarray,
    membership: np.ndarray,
    added: np.ndarray,
    splits: np.ndarray,
    count: float,
    own: np.ndarray,
    lanes: Lanes,
) -> np.ndarray:
    """As `set_counts` for all modes, with each slice's `added` shared out in the proportions of its
    row of `splits`, or of the only one. Returns the tally."""
    (order, stored, rank), width = membership.shape, own.shape[1]
    tally = np.zeros((4, order, width))
    masses, scales, rests = tally[MASSES], tally[MODE_SCALES], tally[RESTS]
    for mode in range(order):
        whole = load(prior_masses, mode, 0, lanes)
        for i in range(bounds[mode], bounds[mode + 1]):
            whole += _assigned(added, splits, i, lanes)
        store(masses, mode, 0, whole)
        for r in range(rank):
            for s in range(stored):
                rests[mode, r] += rest[mode, s] * membership[mode, s, r]
            masses[mode, r] += rests[mode, r] + _LEAST_MASS * count
        store(scales, mode, 0, load(masses, mode, 0, lanes) + TINY)
    for mode in range(order):
        plan, _ = plan_e_step(masses, scales, rank, mode, mode)
        shares, reciprocals = load(plan, SHARES, 0, lanes), 1.0 / load(plan, SCALES, 0, lanes)
        logs = 0.0
        for i in range(bounds[mode], bounds[mode + 1]):
            assigned = _assigned(added, splits, i, lanes)
            counts = _spread(widen(load(prior, i, 0, lanes)), assigned, added[i] * shares)
            logs += added[i] * _store_row(own, i, counts * reciprocals)
        tally[ROW_LOGS, mode, 0] = logs
    return tally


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
    rows: np.ndarray, bounds: np.ndarray, of_modes: np.ndarray, of_steps: np.ndarray, lanes: Lanes
) -> tuple[np.ndarray, np.ndarray]:
    """Multiply each mode's rows in place by its row of `of_modes`, and the time rows by `of_steps`
    too. Returns the sums of the rows, and of each mode's columns."""
    totals, result = np.empty(len(rows)), np.empty_like(of_modes)
    for mode in range(len(of_modes)):
        masses, factors = zeros(result, lanes), load(of_modes, mode, 0, lanes)
        for i in range(bounds[mode], bounds[mode + 1]):
            counts = widen(load(rows, i, 0, lanes)) * factors * _step_weight(of_steps, bounds, i)
            store(rows, i, 0, counts)
            totals[i] = total(counts)
            masses += counts
        store(result, mode, 0, masses)
    return totals, result


@kernel
def stored_counts(
    rows: np.ndarray, bounds: np.ndarray, masses: np.ndarray, of_steps: np.ndarray, lanes: Lanes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`scale_counts` that makes counts of a factor's rows. Also returns the other rows' masses."""
    (order, rank), rest = masses.shape, np.zeros_like(masses)
    scales = np.ones((order, rows.shape[1]))
    for mode in range(order - 1):
        for r in range(rank):
            scales[mode, r] = masses[mode, r]
    totals, own = scale_counts(rows, bounds, scales, of_steps, lanes)
    for mode in range(order):
        for r in range(rank):
            # Less is rounding error, which would add up over the batches.
            if masses[mode, r] - own[mode, r] >= 1e-6 * masses[mode, r]:
                rest[mode, r] = masses[mode, r] - own[mode, r]
    return totals, own, rest


@inlined
def _step_weight(weights: np.ndarray, bounds: np.ndarray, i: int) -> float:
    step = i - bounds[len(bounds) - 2]
    return weights[step] if 0 <= step < len(weights) else 1.0


@kernel
def counts_of(rows: np.ndarray, scales: np.ndarray, totals: np.ndarray, lanes: Lanes) -> np.ndarray:
    """The counts of a mode's working rows, given its scales (1, width) and each row's total."""
    counts = np.empty(rows.shape)
    for i in range(len(rows)):
        store(counts, i, 0, _counts(rows, i, load(scales, 0, 0, lanes), totals[i], lanes))
    return counts


@inlined
def _counts(rows: np.ndarray, i: int, scales: Any, count: float, lanes: Lanes) -> Any:
    row = widen(load(rows, i, 0, lanes)) * scales
    return row * (count / (total(row) + TINY))


@kernel
def factor_rows(
    rows: np.ndarray,
    bounds: np.ndarray,
    tally: np.ndarray,
    totals: np.ndarray,
    of_steps: np.ndarray,
    lanes: Lanes,
) -> np.ndarray:
    """Working rows as they are stored: an id's counts over the masses, and a step's over its
    weight."""
    result, masses, time = np.empty_like(rows), tally[MASSES], len(bounds) - 2
    for mode in range(time + 1):
        scales = load(tally[MODE_SCALES], mode, 0, lanes)
        factors = 1.0 / (load(masses, mode, 0, lanes) + TINY)
        for i in range(bounds[mode], bounds[mode + 1]):
            counts = _counts(rows, i, scales, totals[i] / _step_weight(of_steps, bounds, i), lanes)
            store(result, i, 0, counts if mode == time else counts * factors)
    return result


@kernel
def factor_steps(
    membership: np.ndarray, rest: np.ndarray, before: np.ndarray, masses: np.ndarray
) -> np.ndarray:
    """The matrix by which each mode's untouched rows change, as its masses do from `before`."""
    steps = membership.copy()
    for mode in range(len(steps) - 1):
        for s in range(steps.shape[1]):
            for r in range(steps.shape[2]):
                ratio = before[mode, s] / (masses[mode, r] + TINY)
                # Unbounded where the other rows hold nothing, it would blow up their rounding.
                steps[mode, s, r] *= ratio if rest[mode, s] else min(ratio, 1.0)
    return steps


@kernel
def gained_shares(counts: np.ndarray, earlier: np.ndarray, rank: int, out: np.ndarray) -> None:
    """Each component's share of what each row has beyond `earlier`."""
    gains = np.zeros((1, earlier.shape[1]))
    for i in range(len(counts)):
        for r in range(rank):
            gains[0, r] = max(np.float64(counts[i, r]) - earlier[i, r], TINY)
        whole = zeros(gains, ONE_LANE)
        for j in range(0, rank, LANE):
            whole += load(gains, 0, j, ONE_LANE)
        for j in range(0, rank, LANE):
            store(out, i, j, load(gains, 0, j, ONE_LANE) * (1 / total(whole)))


@kernel
def divergence(before: np.ndarray, after: np.ndarray) -> float:
    """Σ before × log(before / after)."""
    result = 0.0
    for i in range(len(before)):
        for r in range(before.shape[1]):
            if before[i, r] > 0:
                result += before[i, r] * np.log((before[i, r] + TINY) / (after[i, r] + TINY))
    return result


@kernel
def exact_logs(values: np.ndarray) -> float:
    """Σ x log x."""
    result = 0.0
    for value in values:
        if value > 0 and value != 1:
            result += np.float64(value) * np.log(value)
    return result


@kernel
def blur(splits: np.ndarray, even: np.ndarray, extras: np.ndarray, key: int) -> None:
    """Add `even` to the first columns, and set the next ones to 0.5 to 1.5 times `extras`."""
    rank = len(even)
    for i in range(len(splits)):
        for r in range(rank):
            splits[i, r] += even[r]
        for r in range(len(extras)):
            splits[i, rank + r] = extras[r] * (0.5 + uniform(key, i * len(extras) + r))
