"""Learning one mode's hierarchical prior from the summary of `posteriors.update_rows`."""

import math

import numpy as np

from tensortide.kernels.jit import kernel
from tensortide.kernels.posteriors import EVIDENCE, FREEDOM, HESSIAN, OFFSET, SQUARED_OFFSET

_NARROWEST = 0.05


@kernel
def learn_prior(
    summary: np.ndarray,
    slices: int,
    noise: float,
    widest: float,
    mean: np.ndarray,
    variance: np.ndarray,
    correlation: np.ndarray,
) -> None:
    """Changes the last three in place."""
    for r in range(len(mean)):
        mean[r] += summary[OFFSET, r] / slices
        # MacKay's update. From a floor below the variance of the mean, it can grow again.
        floor = _NARROWEST * noise / (summary[EVIDENCE, r] + 1e-150)
        learnt = summary[SQUARED_OFFSET, r] / max(summary[FREEDOM, r], 1e-9)
        variance[r] = min(max(learnt, floor), widest)
        norm, correlation[r, r] = math.sqrt(summary[HESSIAN + r, r]) + 1e-150, 1
        for s in range(r):
            norms = norm * (math.sqrt(summary[HESSIAN + s, s]) + 1e-150)
            correlation[r, s] = correlation[s, r] = summary[HESSIAN + r, s] / norms
