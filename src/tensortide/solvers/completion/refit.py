"""A thorough fit of many entries, which also learns the prior and which components to use."""

import numpy as np

from tensortide.core.settings import Settings
from tensortide.kernels.hierarchical_prior import learn_prior
from tensortide.kernels.normal_equations import DEVIANCE, WEIGHT
from tensortide.kernels.posteriors import EVIDENCE, TOTALS, UNCERTAINTY
from tensortide.kernels.stored_posteriors import MEAN, VARIANCE
from tensortide.solvers.completion.estimate import (
    UNPLACED,
    Estimate,
    ValueScale,
    with_extra_components,
)
from tensortide.solvers.completion.sweeps import Sweeps
from tensortide.solvers.matching import match_components

_SWEEPS = 50
_TOLERANCE = 1e-4
# Comparing candidates needs less accuracy than the result does.
_CANDIDATE_SLACK = 3
_FEWEST_EXTRAS = 4
# Under its learnt prior a random component vanishes before it finds a pattern, so it gets this many
# sweeps under a prior that is only worth one entry per row.
_FREE_SWEEPS = 6
_REPLACEMENTS = 2
_LEAST_ENERGY = 4
_WIDEST = 1e4
# A component with less energy per entry may be replaced, although older time rows rely on it.
_IDLE = 0.01


class Refit:
    def __init__(self, sweeps: Sweeps, scale: ValueScale, settings: Settings, batch: int) -> None:
        self.sweeps, self.scale, self.rank = sweeps, scale, settings.rank
        self.most_sweeps = settings.max_iters or _SWEEPS
        self.tolerance = _TOLERANCE if settings.tol is None else settings.tol
        self.rng = np.random.default_rng([settings.seed, batch])

    def fit(self, start: Estimate) -> Estimate:
        """Try further components, beside or in place of the weakest, while that pays."""
        margin = _CANDIDATE_SLACK * self.tolerance
        best, replacements = self._converge(start, margin), 0
        while replacements < _REPLACEMENTS:
            room = self.rank - best.size
            if room + self._replaceable(best).sum() == 0:
                break
            count = max(_FEWEST_EXTRAS, min(best.size, room))
            candidate = self._converge(self._extended(best, count), margin)
            survivors = candidate.size - best.size
            if candidate.size > self.rank:
                candidate = self._converge(self._strongest(candidate), margin)
            if candidate.objective > best.objective - margin:
                break
            best, replacements = candidate, replacements + (room == 0)
            if survivors <= count // 2 and best.size < self.rank:
                break
        return self._converge(best, self.tolerance)

    def _extended(self, estimate: Estimate, count: int) -> Estimate:
        def learn(candidate: Estimate, mode: int, summary: np.ndarray) -> None:
            self._learn_prior(candidate, mode, summary)
            evidence = summary[EVIDENCE, estimate.size : candidate.size] / summary[TOTALS, WEIGHT]
            variance = candidate.prior.noise / (evidence + 1e-150)
            candidate.prior.variance[mode, -count:] = np.minimum(variance, self._widest(mode))

        candidate = self.sweeps.begin(
            with_extra_components(estimate, count, self.sweeps.loss, self.rng)
        )
        for _ in range(_FREE_SWEEPS):
            self.sweeps.sweep(candidate, learn, certain=count)
        return self.sweeps.end(candidate)

    def _replaceable(self, estimate: Estimate) -> np.ndarray:
        idle = estimate.quality.energy < _IDLE * estimate.quality.weight
        return idle | (estimate.prior.columns == UNPLACED)

    def _strongest(self, estimate: Estimate) -> Estimate:
        """As many components as the rank allows, without those that the others can replace."""
        kept = np.arange(estimate.size)
        cosines = estimate.cosines([rows[:, MEAN] for rows in estimate.rows])
        similarity = cosines.prod(axis=0) + 1e-9 * np.eye(estimate.size)
        energy = np.where(self._replaceable(estimate), estimate.quality.energy, np.inf)
        while len(kept) > self.rank:
            unique = energy[kept] / np.linalg.inv(similarity[np.ix_(kept, kept)]).diagonal()
            kept = np.delete(kept, unique.argmin())
        return estimate.select(kept)

    def _converge(self, start: Estimate, tolerance: float) -> Estimate:
        """Sweep until the objective settles, dropping new components that explain nothing."""
        estimate, previous = self.sweeps.begin(start), np.inf
        for left in reversed(range(self.most_sweeps)):
            self.sweeps.sweep(estimate, self._learn)
            energy, is_placed = estimate.quality.energy, estimate.prior.columns != UNPLACED
            kept = is_placed | (energy >= min(_LEAST_ENERGY, energy.max()))
            if left and previous < np.inf and not kept.all():
                estimate = self.sweeps.begin(self.sweeps.end(estimate).select(np.flatnonzero(kept)))
            elif abs(previous - estimate.objective) < tolerance:
                break
            previous = estimate.objective
        return self.sweeps.end(estimate)

    def _learn(self, estimate: Estimate, mode: int, summary: np.ndarray) -> None:
        self._learn_prior(estimate, mode, summary)
        # Time's own sums are not weighted by age.
        if mode != self.sweeps.time:
            totals = summary[TOTALS]
            misfit = (totals[DEVIANCE] + totals[UNCERTAINTY]) / totals[WEIGHT]
            estimate.prior.noise = self.scale.noise(misfit)

    def _learn_prior(self, estimate: Estimate, mode: int, summary: np.ndarray) -> None:
        prior, slices = estimate.prior, len(estimate.rows[mode])
        learnt = prior.mean[mode], prior.variance[mode], prior.correlation[mode]
        learn_prior(summary, slices, prior.noise, self._widest(mode), *learnt)

    def _widest(self, mode: int) -> float:
        """As an idle component shrinks in one mode, it must not grow without end in another."""
        return _WIDEST * (self.scale.square if mode == self.sweeps.time else 1)


def place(estimate: Estimate, previous: list[np.ndarray]) -> None:
    """Give new components their columns, so that a pattern keeps its index and sign.

    Each takes the free column that it is most like in `previous`, the same rows as they were.
    Its id rows get a mean square of 1, which leaves the scale of the values to time.
    """
    prior = estimate.prior
    new = np.flatnonzero(prior.columns == UNPLACED)
    free = np.setdiff1d(np.arange(previous[0].shape[1]), prior.columns)
    cosines = estimate.cosines([rows[:, free] for rows in previous])[:, new]
    matches = match_components(np.abs(cosines).prod(axis=0))
    prior.columns = prior.columns.copy()
    prior.columns[new] = free[matches]

    squares = [np.mean(rows[:, MEAN] ** 2 + rows[:, VARIANCE], axis=0) for rows in estimate.rows]
    signs = np.where(cosines[:, np.arange(len(new)), matches] < 0, -1, 1)
    scales = signs / np.sqrt(np.maximum(squares, 1e-20))[:, new]
    scales[-1] = 1 / scales[:-1].prod(axis=0)
    prior.mean[:, new] *= scales
    prior.variance[:, new] *= scales**2
    flips = np.ones_like(prior.mean)
    flips[:, new] = np.sign(scales)
    prior.correlation = prior.correlation * flips[:, :, None] * flips[:, None, :]
    for rows, scale in zip(estimate.rows, scales, strict=True):
        rows[:, MEAN, new] *= scale
        rows[:, VARIANCE, new] *= scale**2
