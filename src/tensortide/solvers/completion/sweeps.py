"""Updating each mode's rows in turn."""

import math
from collections.abc import Callable

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.backends.passes import PosteriorUpdate
from tensortide.core.losses import LOSSES, Loss
from tensortide.errors import DivergedError
from tensortide.kernels.losses import loss_code
from tensortide.kernels.normal_equations import (
    DEVIANCE,
    VECTORS,
    WEIGHT,
)
from tensortide.kernels.posteriors import (
    COMPLEXITY,
    ENERGY,
    HESSIAN,
    SQUARED_OFFSET,
    TOTALS,
    UNCERTAINTY,
)
from tensortide.kernels.rows import new_rows, padded_width
from tensortide.kernels.stored_posteriors import MEAN, PULL, ROOT, VARIANCE
from tensortide.kernels.vectors import LANE
from tensortide.solvers.completion.estimate import Estimate, FitQuality

# In standard deviations of a row.
_LONGEST_RETRACTION = 3

Learn = Callable[[Estimate, int, np.ndarray], None]
"""Changes the hierarchical prior, given a mode and the summary of its update."""


class Sweeps:
    """Sweeps over one set of float64 entries, whose time slices have these weights."""

    def __init__(self, entries: Batch, weights: np.ndarray, loss: Loss, backend: Backend) -> None:
        self.workspace, self.weights, self.loss = entries.open(backend), weights, loss
        self.time, self._code = len(entries.rows) - 1, loss_code(loss)
        self._order = self.time, *range(self.time)

    def begin(self, start: Estimate) -> Estimate:
        """A copy of `start` to sweep. Its rows only change in `end`."""
        size, width = start.size, padded_width(start.size)
        for mode, parts in enumerate(start.rows):
            rows = new_rows(len(parts), 2 * width + LANE, np.float64)
            rows[:, :size], rows[:, width : width + size] = parts[:, MEAN], parts[:, VARIANCE]
            rows[:, 2 * width] = self.weights if mode == self.time else 1
            row_priors = np.ascontiguousarray(parts[:, ROOT:]).reshape(len(parts), -1)
            self.workspace.set_rows(mode, rows, row_priors)
        return Estimate(start.prior.copy(), start.rows, FitQuality([*start.quality.objectives]))

    def sweep(self, estimate: Estimate, learn: Learn, certain: int = 0) -> None:
        """Update every mode, time first. The last `certain` components get no variances."""
        summaries = []
        for mode in self._order:
            summaries.append(self.workspace.update(mode, self._update(estimate, mode, certain)))
            learn(estimate, mode, summaries[-1])
        self._add_objective(estimate, summaries)
        self._assess(estimate, summaries)

    def converge(self, start: Estimate, sweeps: int, tolerance: float) -> Estimate:
        """Sweep under a prior that stays as it is, until the objective settles."""
        estimate, update = self.begin(start), self.workspace.update
        updates = [(mode, self._update(estimate, mode)) for mode in self._order]
        for _ in range(sweeps):
            summaries = [update(*pair) for pair in updates]
            self._add_objective(estimate, summaries)
            if estimate.quality.change < tolerance:
                break
        self._assess(estimate, summaries)
        return self.end(estimate)

    def end(self, estimate: Estimate) -> Estimate:
        size, width = estimate.size, padded_width(estimate.size)
        estimate.rows = [parts.copy() for parts in estimate.rows]
        for mode, parts in enumerate(estimate.rows):
            rows = self.workspace.rows(mode)
            parts[:, MEAN], parts[:, VARIANCE] = rows[:, :size], rows[:, width : width + size]
        return estimate

    def retract(self, start: Estimate) -> None:
        """Take what the entries told out of the priors of `start`, to second order at its means."""
        estimate, size = self.begin(start), start.size
        diagonal = VECTORS + 2 * size + np.arange(1, size + 1).cumsum() - 1
        for mode, parts in enumerate(start.rows):
            sums = self.workspace.sums(mode, self._update(estimate, mode))
            gradient, spread = np.hsplit(sums[:, VECTORS : VECTORS + 2 * size], 2)
            left = np.maximum(np.square(parts[:, ROOT]) - sums[:, diagonal] - spread, 0)
            pull = gradient - spread * parts[:, MEAN]
            if not LOSSES[self.loss].constant_variance:
                # Other losses rise too slowly to stop a row that a misfit pushes without limit.
                precision = left + start.prior.noise / start.prior.variance[mode]
                limit = _LONGEST_RETRACTION * np.sqrt(start.prior.noise * precision)
                pull = pull.clip(-limit, limit)
            parts[:, ROOT] = np.sqrt(left)
            parts[:, PULL] -= pull

    def _add_objective(self, estimate: Estimate, summaries: list[np.ndarray]) -> None:
        totals, noise = summaries[-1][TOTALS].tolist(), estimate.prior.noise
        complexity = sum([summary.item(TOTALS, COMPLEXITY) for summary in summaries])
        misfit = (totals[DEVIANCE] + totals[UNCERTAINTY]) / noise
        objective = ((misfit + complexity) / totals[WEIGHT] + math.log(noise)) / 2
        if not math.isfinite(objective):
            raise DivergedError("the batch's values overflow float64")
        estimate.quality.objectives.append(objective)

    def _assess(self, estimate: Estimate, summaries: list[np.ndarray]) -> None:
        quality, noise, size = estimate.quality, estimate.prior.noise, estimate.size
        time, last = summaries[0], summaries[-1]
        quality.weight, quality.curvature, quality.deviance = last[TOTALS, :VECTORS].tolist()
        quality.energy = last[ENERGY, :size] / noise
        effects = time[SQUARED_OFFSET, :size].dot(time[HESSIAN:].diagonal())
        quality.time_effect = float(effects) / len(self.weights) ** 2 / noise

    def _update(self, estimate: Estimate, mode: int, certain: int = 0) -> PosteriorUpdate:
        prior = estimate.prior
        return PosteriorUpdate(
            prior.mean[mode],
            prior.noise / prior.variance[mode],
            prior.correlation[mode],
            prior.noise,
            estimate.size - certain,
            self._code,
            prior.least,
        )
