"""Each pass as a few kernel launches. The results are those of its own methods."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from tensortide.backends.cuda.device import DeviceArray, DeviceBlock, launch, zeros
from tensortide.backends.passes import EStep, LeastSquaresUpdate, SampledEntries
from tensortide.kernels.cuda import reductions, updates
from tensortide.kernels.least_squares import ALL, CROSS, OLD
from tensortide.kernels.poisson_em import WEIGHTS

Others = tuple[DeviceArray, ...]


def _mttkrp(
    _: LeastSquaresUpdate, block: DeviceBlock, others: Others, own: DeviceArray
) -> DeviceArray:
    sums = zeros(*own.shape)
    launch(reductions.add_mttkrp, len(block.runs) * own.shape[1], *block, others, sums)
    return sums


def _solve(
    step: LeastSquaresUpdate, sums: DeviceArray, own: DeviceArray, prior: DeviceArray
) -> np.ndarray:
    (count, width), old = own.shape, len(prior)
    plan, inner = cuda.to_device(step.plan), cuda.device_array(own.shape, np.float64)
    launch(updates.solve_rows, own.size, plan, step.rank, sums, own, prior, inner)
    summary = cuda.to_device(np.zeros((4, width, width)))
    for kind, left, start, stop in (
        (ALL, own, old, count),
        (OLD, own, 0, old),
        (CROSS, prior, 0, old),
    ):
        jobs = _pieces(stop - start) * width**2
        launch(updates.add_cross, jobs, left, own, start, stop, summary[kind])
    launch(updates.add_column_sums, _pieces(count) * width, inner, summary[3][0])
    return summary.copy_to_host()


def _e_step(step: EStep, block: DeviceBlock, others: Others, own: DeviceArray) -> DeviceArray:
    (count, width), runs = own.shape, len(block.runs)
    plan, sums = cuda.to_device(step.plan), zeros(count, width + 1)
    ratios = cuda.device_array(len(block.values), np.float64)
    model = others, own, plan[WEIGHTS], step.with_logs
    jobs = runs * reductions.THREADS_PER_RUN
    launch(reductions.divide_by_model, jobs, *block, *model, ratios, sums)
    launch(reductions.add_mttkrp, runs * width, block.runs, block.indices, ratios, others, sums)
    launch(updates.weigh_ratios, own.size, plan, own, sums)
    return sums


def _set_counts(step: EStep, sums: DeviceArray, own: DeviceArray, prior: DeviceArray) -> np.ndarray:
    count, width = own.shape
    plan, terms = cuda.to_device(step.plan), cuda.device_array((count, width + 2), np.float64)
    launch(updates.set_counts, count, plan, step.over_relaxation, sums, own, prior, terms)
    summary = cuda.to_device(np.zeros(width + 2))
    launch(updates.add_column_sums, _pieces(count) * (width + 2), terms, summary)
    return summary.copy_to_host()


def _sample(
    step: SampledEntries, block: DeviceBlock, others: Others, own: DeviceArray
) -> DeviceArray:
    columns = own.shape[1] if step.gradient else 1
    sums = zeros(len(own), columns)
    settings = step.gradient, step.loss, step.less_zero, step.share, step.key
    launch(reductions.add_sampled, len(block.runs) * columns, *block, others, own, *settings, sums)
    return sums


def _pieces(rows: int) -> int:
    return -(-rows // updates.ROWS_PER_THREAD)


REDUCTIONS: dict[type, Callable[[Any, DeviceBlock, Others, DeviceArray], DeviceArray]] = {
    LeastSquaresUpdate: _mttkrp,
    EStep: _e_step,
    SampledEntries: _sample,
}
FINISHES: dict[type, Callable[[Any, DeviceArray, DeviceArray, DeviceArray], np.ndarray]] = {
    LeastSquaresUpdate: _solve,
    EStep: _set_counts,
}
