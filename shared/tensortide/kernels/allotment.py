"""The E step of the Poisson model: each count is shared among the components that explain it."""

import numpy as np

from tensortide.kernels.jit import kernel
from tensortide.kernels.mttkrp import AHEAD, RUN
from tensortide.kernels.rows import Lanes
from tensortide.kernels.vectors import load, prefetch, product, store, total, widen, zeros

_TINY = np.float32(1e-36)


@kernel
def allot(
    slices: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    others: tuple[np.ndarray, ...],
    own: np.ndarray,
    weights: np.ndarray,
    with_logs: bool,
    lanes: Lanes,
    sums: np.ndarray,
) -> None:
    """sums[i] = each component's share of slice i's counts and, in the last column, Σ x log m.

    The model m is [[rows]] with its components multiplied by weights[0].
    """
    last = len(values) - 1
    for i in range(len(starts)):
        row = load(own, slices[i], 0, lanes) * load(weights, 0, 0, lanes)
        slice_sum, logs = zeros(sums, lanes), 0.0
        for run in range(starts[i], stops[i], RUN):
            run_sum = zeros(values, lanes)
            for entry in range(run, min(run + RUN, stops[i])):
                prefetch(others, indices, min(entry + AHEAD, last), lanes)
                terms = row * product(others, indices, entry, lanes)
                count, expected = values[np.uint64(entry)], total(terms) + _TINY
                run_sum += count * (terms * (np.float32(1) / expected))
                if with_logs:
                    logs += count * np.log(expected)
            slice_sum += widen(run_sum)
        store(sums, i, 0, slice_sum)
        sums[i, -1] = logs
