"""EM's loop over the modes. For a small batch it is one compiled call."""

from typing import Any

import numpy as np
from numba.extending import overload

from tensortide.backends.interface import Workspace
from tensortide.backends.passes import EStep
from tensortide.kernels.jit import kernel
from tensortide.kernels.poisson_em import (
    MASSES,
    MODE_SCALES,
    ROW_LOGS,
    e_step,
    plan_e_step,
    record_pass,
    set_counts,
)

# The first and the last sweep go without, as it overshoots on the way.
_OVER_RELAXATION = 0.8
_MOST_TIME_UPDATES, _SETTLED = 12, 3e-4


def run_sweeps(workspace: Workspace, tally: np.ndarray, settles: bool, *rest: Any) -> np.ndarray:
    """`_sweeps`, compiled for a stream's small batches. A search is too rare to repay that."""
    arrays = workspace.as_arrays() if settles else None
    return (_compiled if arrays else _sweeps)(arrays or workspace, tally, settles, *rest)


def _sweeps(
    workspace: Any,
    tally: np.ndarray,
    settles: bool,
    rank: int,
    count: float,
    sweeps: int,
    tolerance: float,
) -> np.ndarray:
    """The loss after each sweep, until it changes by less than `tolerance` per count.

    If it `settles`, the time rows are first fitted to the ids as they are. EM is slow to empty a
    component whose ids overlap with an active one's, and if the ids learnt before then, the two
    would grow ever more alike. The first sweep goes on from there.
    """
    order, width = tally.shape[1:]
    time, losses, roots = order - 1, np.empty(sweeps), np.zeros(width)
    mode, latest, sweep, time_updates = time, time - 1, 0, 0
    # One loop, since each call of a pass would be compiled again.
    while sweep < sweeps:
        relaxes = time_updates > 0 if settles else 0 < sweep < sweeps - 1
        plan, unit = plan_e_step(tally[MASSES], tally[MODE_SCALES], rank, mode, latest)
        summary = _run_pass(workspace, mode, plan, relaxes * _OVER_RELAXATION, mode == time - 1)
        row_logs = tally[ROW_LOGS].sum()
        change, latest = record_pass(tally, mode, summary, roots), mode
        if settles:
            is_settled = time_updates > 0 and change < _SETTLED * count
            settles = not is_settled and time_updates < _MOST_TIME_UPDATES
            time_updates += 1
            if settles:
                continue
        if mode == time - 1:
            losses[sweep] = count * (1 - unit) - summary[width + 1] - row_logs
            if sweep and abs(losses[sweep - 1] - losses[sweep]) < tolerance * count:
                return losses[: sweep + 1]
            sweep += 1
        mode = (mode + 1) % order
    return losses


_compiled = kernel(_sweeps)


def _run_pass(
    workspace: Any, mode: int, plan: np.ndarray, over_relaxation: float, with_logs: bool
) -> np.ndarray:
    return workspace.update(mode, EStep(plan, over_relaxation, with_logs))


@overload(_run_pass, strict=False, inline="always")
def _run_pass_on_arrays(
    arrays: Any, mode: Any, plan: Any, over_relaxation: Any, with_logs: Any
) -> Any:
    def run(
        arrays: Any, mode: int, plan: np.ndarray, over_relaxation: float, with_logs: bool
    ) -> np.ndarray:
        blocks, others, rows, priors, lanes = arrays
        (slices, starts, stops, indices, values), own = blocks[mode], rows[mode]
        sums = e_step(
            slices, starts, stops, indices, values, others[mode], own, plan, with_logs, lanes
        )
        return set_counts(plan, over_relaxation, slices, sums, own, priors[mode], lanes)

    return run
