"""Sampled losses and gradients, over a batch's entries and over cells drawn at random."""

import numpy as np

from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.losses import derivative, least_value, model_value, value
from tensortide.kernels.mttkrp import RUN
from tensortide.kernels.random import uniform
from tensortide.kernels.rows import Lanes
from tensortide.kernels.vectors import load, product, store, total, widen, zeros

# Drawing stops after this many tries per cell wanted, as a dense batch has few zeros to hit.
_TRIES = 8
_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)


@inlined
def systematic(length: int, share: float, key: int) -> tuple[int, float, float]:
    """How many of a run's entries to take, their spacing, which is their weight, and the first.

    This depends on nothing that differs between one partitioning of the entries and another.
    """
    count = min(length, int(length * share) + 1)
    spacing = length / count
    return count, spacing, min(uniform(key, length), 1 - 1e-12) * spacing


@kernel
def entry_gradients(
    starts: np.ndarray,
    stops: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    others: tuple[np.ndarray, ...],
    own: np.ndarray,
    lanes: Lanes,
    loss: int,
    less_zero: bool,
    share: float,
    key: int,
) -> np.ndarray:
    """Per slice, the MTTKRP of ∂f/∂m from a share of its entries; own[i] is slice i's row."""
    sums = np.empty(own.shape)
    for i in range(len(starts)):
        row, slice_sum = load(own, i, 0, lanes), zeros(sums, lanes)
        for run in range(starts[i], stops[i], RUN):
            count, spacing, first = systematic(min(RUN, stops[i] - run), share, key)
            for k in range(count):
                entry = run + int(first + k * spacing)
                rest = product(others, indices, entry, lanes)
                m = np.float64(total(row * rest))
                slope = derivative(loss, np.float64(values[entry]), m)
                if less_zero:
                    slope -= derivative(loss, 0.0, m)
                slice_sum += spacing * slope * widen(rest)
        store(sums, i, 0, slice_sum)
    return sums


@kernel
def entry_losses(
    starts: np.ndarray,
    stops: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    others: tuple[np.ndarray, ...],
    own: np.ndarray,
    lanes: Lanes,
    loss: int,
    less_zero: bool,
    share: float,
    key: int,
) -> np.ndarray:
    """Per slice, Σ f(x, m) from a share of its entries, as one column."""
    sums = np.zeros((len(starts), 1))
    for i in range(len(starts)):
        row = load(own, i, 0, lanes)
        for run in range(starts[i], stops[i], RUN):
            count, spacing, first = systematic(min(RUN, stops[i] - run), share, key)
            for k in range(count):
                entry = run + int(first + k * spacing)
                m = np.float64(total(row * product(others, indices, entry, lanes)))
                sums[i, 0] += spacing * value(loss, np.float64(values[entry]), m)
                if less_zero:
                    sums[i, 0] -= spacing * value(loss, 0.0, m)
    return sums


@inlined
def _find(known: np.ndarray, cells: np.ndarray, i: int) -> tuple[np.uint64, np.uint64]:
    """A cell's 64-bit hash, and the slot that holds it or else the free one where it belongs."""
    code = np.uint64(1)
    for mode in range(cells.shape[1]):
        code = (code ^ (code >> np.uint64(32)) ^ np.uint64(cells[i, mode])) * _MULTIPLIER
        code += np.uint64(1)
    code |= np.uint64(1)
    mask = np.uint64(len(known) - 1)
    slot = (code >> np.uint64(32)) & mask
    while known[slot] != 0 and known[slot] != code:
        slot = (slot + np.uint64(1)) & mask
    return code, slot


@kernel
def cell_set(cells: np.ndarray) -> np.ndarray:
    """A hash set of cells (count, order), for `draw_cells` to avoid."""
    slots = 1
    while slots < 4 * len(cells):
        slots *= 2
    known = np.zeros(slots, np.uint64)
    for i in range(len(cells)):
        code, slot = _find(known, cells, i)
        known[slot] = code
    return known


@kernel
def draw_cells(
    count: int, strata: np.ndarray, times: int, avoided: np.ndarray, key: int
) -> np.ndarray:
    """Up to `count` cells (count, order), uniform over those that are not avoided.

    For each mode but time, `strata` holds three numbers: its first rows stand for themselves, the
    next ones for the remaining rows, and the third is the size of the mode. Time has `times` rows.
    """
    last = len(strata)
    cells = np.empty((count, last + 1), np.uint32)
    spreads = strata[:, 1] / np.maximum(strata[:, 2] - strata[:, 0], 1)
    drawn = 0
    for attempt in range(_TRIES * count):
        counter = attempt * (last + 1)
        for mode in range(last):
            place, own = uniform(key, counter + mode) * strata[mode, 2], strata[mode, 0]
            cells[drawn, mode] = int(min(place, own) + max(place - own, 0.0) * spreads[mode])
        cells[drawn, last] = int(uniform(key, counter + last) * times)
        drawn += avoided[_find(avoided, cells, drawn)[1]] == 0
        if drawn == count:
            break
    return cells[:drawn]


@inlined
def _product(  # type: ignore[no-untyped-def]  # a vector
    rows: np.ndarray, bounds: np.ndarray, cells: np.ndarray, i: int, skipped: int, lanes: Lanes
):
    result = zeros(rows, lanes) + 1.0
    for mode in range(cells.shape[1]):
        if mode != skipped:
            result *= load(rows, bounds[mode] + cells[i, mode], 0, lanes)
    return result


@kernel
def add_cell_gradients(
    gradient: np.ndarray,
    first_mode: int,
    stop_mode: int,
    cells: np.ndarray,
    values: np.ndarray,
    weight: float,
    rows: np.ndarray,
    bounds: np.ndarray,
    lanes: Lanes,
    loss: int,
) -> None:
    """Add the gradient of weight Σ f(x, m). Mode n's rows start at bounds[n] in both arrays."""
    slopes = np.empty(len(cells))
    for i in range(len(cells)):
        m = np.float64(total(_product(rows, bounds, cells, i, -1, lanes)))
        slopes[i] = weight * derivative(loss, values[i], m)
    for i in range(len(cells)):
        for mode in range(first_mode, stop_mode):
            row = bounds[mode] + cells[i, mode]
            term = slopes[i] * widen(_product(rows, bounds, cells, i, mode, lanes))
            store(gradient, row, 0, load(gradient, row, 0, lanes) + term)


@kernel
def add_cell_losses(
    losses: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    weight: float,
    rows: np.ndarray,
    bounds: np.ndarray,
    lanes: Lanes,
    loss: int,
) -> None:
    """Add weight f(x, m) of each cell to the loss of its time slice."""
    for i in range(len(cells)):
        m = np.float64(total(_product(rows, bounds, cells, i, -1, lanes)))
        losses[cells[i, -1]] += weight * value(loss, values[i], m)


@kernel
def reference_losses(loss: int, values: np.ndarray, zero_count: float) -> tuple[float, float]:
    """Σ f over these values and so many zeros: at an exact fit, and at the best constant."""
    mean = 0.0
    for x in values:
        mean += x / (len(values) + zero_count)
    constant = model_value(loss, mean)
    exact, null = 0.0, zero_count * value(loss, 0.0, constant)
    for x in values:
        exact += least_value(loss, np.float64(x))
        null += value(loss, np.float64(x), constant)
    return exact, null
