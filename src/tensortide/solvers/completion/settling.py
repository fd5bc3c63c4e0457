"""Sweeps under a fixed prior. For a small batch they are one compiled call."""

import math
from typing import Any

import numpy as np
from numba.extending import overload, register_jitable

from tensortide.backends.interface import Workspace
from tensortide.backends.passes import PosteriorUpdate
from tensortide.kernels.jit import kernel
from tensortide.kernels.normal_equations import DEVIANCE, WEIGHT, normal_equations
from tensortide.kernels.posteriors import COMPLEXITY, TOTALS, UNCERTAINTY, update_rows

ByMode = tuple[np.ndarray, np.ndarray, np.ndarray]
Shared = tuple[float, int, int, float]
"""The arrays of each mode's `PosteriorUpdate`, and the numbers that they all have."""


def settle(workspace: Workspace, *rest: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`_sweeps`, compiled if the batch is small."""
    arrays = workspace.as_arrays()
    # Without the lanes, one compiled version serves every width.
    return _compiled(arrays[:-1], *rest) if arrays else _sweeps(workspace, *rest)


@register_jitable
def free_energy(last: np.ndarray, complexity: float, noise: float) -> float:
    """Per entry, from the summary of a sweep's last update and the complexity of all modes."""
    misfit = (float(last[TOTALS, DEVIANCE]) + float(last[TOTALS, UNCERTAINTY])) / noise
    return ((misfit + complexity) / float(last[TOTALS, WEIGHT]) + math.log(noise)) / 2


def _sweeps(
    workspace: Any, by_mode: ByMode, shared: Shared, sweeps: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The objective after each sweep, and the last one's summaries of time and of its last mode."""
    (means, shrinkages, correlations), objectives = by_mode, np.empty(sweeps)
    time = last = np.empty((0, 0))
    before, order = math.inf, len(means)
    for sweep in range(sweeps):
        complexity = 0.0
        for place in range(order):
            mode = (place + order - 1) % order
            own = means[mode], shrinkages[mode], correlations[mode]
            last = _run_pass(workspace, mode, own, shared)
            time, complexity = last if place == 0 else time, complexity + last[TOTALS, COMPLEXITY]
        objectives[sweep] = objective = free_energy(last, float(complexity), shared[0])
        if abs(objective - before) < tolerance or not math.isfinite(objective):
            return objectives[: sweep + 1], time, last
        before = objective
    return objectives, time, last


_compiled = kernel(_sweeps)


def _run_pass(workspace: Any, mode: int, own: ByMode, shared: Shared) -> np.ndarray:
    mean, shrinkage, correlation = own
    return workspace.update(mode, PosteriorUpdate(mean, shrinkage, correlation, *shared))


@overload(_run_pass, strict=False, inline="always")
def _run_pass_on_arrays(arrays: Any, mode: Any, own: Any, shared: Any) -> Any:
    def run(arrays: Any, mode: int, own: ByMode, shared: Shared) -> np.ndarray:
        blocks, others, all_rows, priors = arrays
        (slices, starts, stops, indices, values), rows = blocks[mode], all_rows[mode]
        (mean, shrinkage, correlation), (noise, size, loss, least) = own, shared
        sums = normal_equations(
            slices, starts, stops, indices, values, others[mode], rows, size, loss, least
        )
        return update_rows(
            slices, sums, rows, priors[mode], mean, shrinkage, correlation, noise, size, loss
        )

    return run
