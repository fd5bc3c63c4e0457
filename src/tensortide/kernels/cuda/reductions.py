"""Sums over a block's entries.

Work is dealt out in runs of at most `RUN` entries of one slice, longest first, so a heavy slice
spreads over many warps and the threads of a warp end together. `runs` is (count, 3): the slice,
the first entry and the number of entries. Neighbouring threads take neighbouring columns.
"""

import math
from typing import Any

from numba import cuda, float64

from tensortide.kernels.losses import derivative, value
from tensortide.kernels.poisson_em import SMALLEST_VALUE
from tensortide.kernels.sampling import systematic

# Where a thread needs whole rows, this many share a run's entries.
THREADS_PER_RUN = 16


@cuda.jit(device=True)
def _product(others: Any, indices: Any, entry: int, column: int) -> float:
    result = others[0][indices[entry, 0], column]
    for k in range(1, len(others)):
        result *= others[k][indices[entry, k], column]
    return result


@cuda.jit(cache=True)
def add_mttkrp(runs: Any, indices: Any, values: Any, others: Any, sums: Any) -> None:
    width = others[0].shape[1]
    for job in range(cuda.grid(1), len(runs) * width, cuda.gridsize(1)):
        run, column = job // width, job % width
        first = runs[run, 1]
        total = values[first] * _product(others, indices, first, column)
        for entry in range(first + 1, first + runs[run, 2]):
            total += values[entry] * _product(others, indices, entry, column)
        cuda.atomic.add(sums, (runs[run, 0], column), float64(total))


@cuda.jit(cache=True)
def divide_by_model(
    runs: Any,
    indices: Any,
    values: Any,
    others: Any,
    own: Any,
    weights: Any,
    with_logs: bool,
    ratios: Any,
    sums: Any,
) -> None:
    """ratios = x / m, whose MTTKRP the Poisson update needs. Adds Σ x log m to the last column."""
    width = own.shape[1]
    for job in range(cuda.grid(1), len(runs) * THREADS_PER_RUN, cuda.gridsize(1)):
        run = job // THREADS_PER_RUN
        row, first, logs = runs[run, 0], runs[run, 1], 0.0
        for entry in range(first + job % THREADS_PER_RUN, first + runs[run, 2], THREADS_PER_RUN):
            model = float64(SMALLEST_VALUE)
            for column in range(width):
                model += (
                    weights[column] * own[row, column] * _product(others, indices, entry, column)
                )
            ratios[entry] = values[entry] / model
            if with_logs:
                logs += values[entry] * math.log(model)
        if logs != 0:
            cuda.atomic.add(sums, (row, width), logs)


@cuda.jit(cache=True)
def add_sampled(
    runs: Any,
    indices: Any,
    values: Any,
    others: Any,
    own: Any,
    gradient: bool,
    loss: int,
    less_zero: bool,
    share: float,
    key: int,
    sums: Any,
) -> None:
    """The gradient, or else the loss, from the same sample of each run that the CPU takes."""
    columns = sums.shape[1]
    for job in range(cuda.grid(1), len(runs) * columns, cuda.gridsize(1)):
        run, column = job // columns, job % columns
        row, total = runs[run, 0], 0.0
        count, spacing, offset = systematic(runs[run, 2], share, key)
        for k in range(count):
            entry = runs[run, 1] + int(offset + k * spacing)
            x, m = float64(values[entry]), 0.0
            for r in range(own.shape[1]):
                m += float64(own[row, r] * _product(others, indices, entry, r))
            if gradient:
                slope = derivative(loss, x, m) - (derivative(loss, 0.0, m) if less_zero else 0.0)
                total += slope * float64(_product(others, indices, entry, column))
            else:
                total += value(loss, x, m) - (value(loss, 0.0, m) if less_zero else 0.0)
        cuda.atomic.add(sums, (row, column), spacing * total)
