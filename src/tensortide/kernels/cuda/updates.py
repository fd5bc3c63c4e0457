"""Turning sums into rows and summaries, as `least_squares` and `poisson_em` do on the CPU."""

import math
from typing import Any

from numba import cuda, float64

from tensortide.kernels.least_squares import IDLE, NEW_INVERSE, OLD_INVERSE, TRANSFORM
from tensortide.kernels.poisson_em import OLD_SCALES, SCALES, SHARES, SPREAD, TINY, WEIGHTS

# A thread adds up this many rows before it touches the shared result.
ROWS_PER_THREAD = 256


@cuda.jit(cache=True)
def clear(matrix: Any) -> None:
    columns = matrix.shape[1]
    for job in range(cuda.grid(1), matrix.size, cuda.gridsize(1)):
        matrix[job // columns, job % columns] = 0


@cuda.jit(cache=True)
def add_column_sums(matrix: Any, out: Any) -> None:
    rows, columns = matrix.shape
    for job in range(cuda.grid(1), -(-rows // ROWS_PER_THREAD) * columns, cuda.gridsize(1)):
        first, column, total = job // columns * ROWS_PER_THREAD, job % columns, 0.0
        for row in range(first, min(first + ROWS_PER_THREAD, rows)):
            total += matrix[row, column]
        cuda.atomic.add(out, column, total)


@cuda.jit(cache=True)
def add_cross(left: Any, right: Any, start: int, stop: int, out: Any) -> None:
    """out += left[start:stop].T @ right[start:stop], in float64."""
    width = left.shape[1]
    pieces = -((start - stop) // ROWS_PER_THREAD)
    for job in range(cuda.grid(1), pieces * width * width, cuda.gridsize(1)):
        first, r, s = start + job // width**2 * ROWS_PER_THREAD, job // width % width, job % width
        total = 0.0
        for row in range(first, min(first + ROWS_PER_THREAD, stop)):
            total += float64(left[row, r]) * float64(right[row, s])
        cuda.atomic.add(out, (r, s), total)


@cuda.jit(cache=True)
def solve_rows(plan: Any, rank: int, sums: Any, own: Any, prior: Any, inner: Any) -> None:
    """The least-squares rows, and inner = M * A."""
    width = own.shape[1]
    for job in range(cuda.grid(1), own.size, cuda.gridsize(1)):
        i, column = job // width, job % width
        is_old = i < len(prior)
        solved = 0.0 if is_old else plan[IDLE, 0, column] * own[i, column]
        for r in range(rank):
            solved += sums[i, r] * plan[OLD_INVERSE if is_old else NEW_INVERSE, r, column]
            if is_old:
                solved += prior[i, r] * plan[TRANSFORM, r, column]
        own[i, column] = solved
        inner[i, column] = sums[i, column] * own[i, column]


@cuda.jit(cache=True)
def weigh_ratios(plan: Any, own: Any, sums: Any) -> None:
    """Turn the MTTKRP of x / m into each component's share of the counts."""
    width = own.shape[1]
    for job in range(cuda.grid(1), own.size, cuda.gridsize(1)):
        i, column = job // width, job % width
        sums[i, column] *= plan[WEIGHTS, column] * own[i, column]


@cuda.jit(cache=True)
def set_counts(
    plan: Any, over_relaxation: float, sums: Any, own: Any, prior: Any, terms: Any
) -> None:
    """The Poisson rows, and in `terms` what each adds to the summary."""
    width = own.shape[1]
    for i in range(cuda.grid(1), len(own), cuda.gridsize(1)):
        added, whole, old_whole = 0.0, 0.0, TINY
        for r in range(width):
            added += sums[i, r]
            old_whole += own[i, r] * plan[OLD_SCALES, r]
        for r in range(width):
            terms[i, r] = prior[i, r] + sums[i, r] + SPREAD * (added * plan[SHARES, r] - sums[i, r])
            whole += terms[i, r]
        if over_relaxation:
            relaxed = TINY
            for r in range(width):
                old = own[i, r] * plan[OLD_SCALES, r] * (whole / old_whole)
                terms[i, r] *= terms[i, r] / (
                    (1 - over_relaxation) * terms[i, r] + over_relaxation * old + TINY
                )
                relaxed += terms[i, r]
            for r in range(width):
                terms[i, r] *= whole / relaxed
        size = TINY
        for r in range(width):
            size += terms[i, r] / plan[SCALES, r]
        for r in range(width):
            own[i, r] = terms[i, r] / plan[SCALES, r] / size
        terms[i, width], terms[i, width + 1] = added * math.log(size), sums[i, width]
