"""Giving new components their columns, so that a pattern keeps its index and sign."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from tensortide.solvers.completion.estimate import MEAN, UNPLACED, VARIANCE, Estimate


def place(estimate: Estimate, previous: list[np.ndarray]) -> None:
    """Each takes the free column that it is most like in `previous`, the same rows as they were.

    Its id rows get a mean square of 1, which leaves the scale of the values to time.
    """
    population = estimate.population
    new = np.flatnonzero(population.columns == UNPLACED)
    free = np.setdiff1d(np.arange(previous[0].shape[1]), population.columns)
    cosines = estimate.cosines([rows[:, free] for rows in previous])[:, new]
    _, matches = linear_sum_assignment(np.abs(cosines).prod(axis=0), maximize=True)
    population.columns = population.columns.copy()
    population.columns[new] = free[matches]

    squares = [np.mean(rows[:, MEAN] ** 2 + rows[:, VARIANCE], axis=0) for rows in estimate.rows]
    signs = np.where(cosines[:, np.arange(len(new)), matches] < 0, -1, 1)
    scales = signs / np.sqrt(np.maximum(squares, 1e-20))[:, new]
    scales[-1] = 1 / scales[:-1].prod(axis=0)
    population.mean[:, new] *= scales
    population.variance[:, new] *= scales**2
    flips = np.ones_like(population.mean)
    flips[:, new] = np.sign(scales)
    population.correlation = population.correlation * flips[:, :, None] * flips[:, None, :]
    for rows, scale in zip(estimate.rows, scales, strict=True):
        rows[:, MEAN, new] *= scale
        rows[:, VARIANCE, new] *= scale**2
