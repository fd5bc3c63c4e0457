"""A thorough fit of many entries, which also learns the population and which components to use."""

import numpy as np

from tensortide.core.settings import Settings
from tensortide.kernels.normal_equations import DEVIANCE, WEIGHT
from tensortide.kernels.posteriors import ENERGY, EVIDENCE, HESSIAN, OFFSET, TOTALS, UNCERTAINTY
from tensortide.solvers.completion.estimate import MEAN, UNPLACED, Estimate
from tensortide.solvers.completion.starts import Scale, with_seeds
from tensortide.solvers.completion.sweeps import Sweeps

_SWEEPS = 50
_TOLERANCE = 1e-4
# Comparing trials needs less accuracy than the result does.
_TRIAL_SLACK = 3
_FEWEST_SEEDS = 4
# Under its learnt prior a random component dies before it finds a pattern, so it gets this many
# sweeps under a prior that is only worth one entry per row.
_FREE_SWEEPS = 6
_REPLACEMENTS = 2
_LEAST_ENERGY = 4
_NARROWEST, _WIDEST = 0.05, 1e4
# A component with less energy per entry may be replaced, although older time rows rely on it.
_IDLE = 0.01


class Review:
    def __init__(self, sweeps: Sweeps, scale: Scale, settings: Settings, batch: int) -> None:
        self.sweeps, self.scale, self.rank = sweeps, scale, settings.rank
        self.most_sweeps = settings.max_iters or _SWEEPS
        self.tolerance = _TOLERANCE if settings.tol is None else settings.tol
        self.rng = np.random.default_rng([settings.seed, batch])

    def fit(self, start: Estimate) -> Estimate:
        """Try further components, beside or in place of the weakest, while that pays."""
        margin = _TRIAL_SLACK * self.tolerance
        best, replacements = self._converge(start, margin), 0
        while replacements < _REPLACEMENTS:
            room = self.rank - best.size
            if room + self._replaceable(best).sum() == 0:
                break
            count = max(_FEWEST_SEEDS, min(best.size, room))
            trial = self._converge(self._seeded(best, count), margin)
            survivors = trial.size - best.size
            if trial.size > self.rank:
                trial = self._converge(self._strongest(trial), margin)
            if trial.objective > best.objective - margin:
                break
            best, replacements = trial, replacements + (room == 0)
            if survivors <= count // 2 and best.size < self.rank:
                break
        return self._converge(best, self.tolerance)

    def _seeded(self, estimate: Estimate, count: int) -> Estimate:
        def learn(trial: Estimate, mode: int, summary: np.ndarray) -> None:
            self._learn_prior(trial, mode, summary)
            evidence = summary[EVIDENCE, estimate.size : trial.size] / summary[TOTALS, WEIGHT]
            variance = trial.population.noise / (evidence + 1e-150)
            trial.population.variance[mode, -count:] = self._bounded(variance, mode)

        trial = self.sweeps.begin(with_seeds(estimate, count, self.sweeps.loss, self.rng))
        for _ in range(_FREE_SWEEPS):
            self.sweeps.sweep(trial, learn, certain=count)
        return self.sweeps.end(trial)

    def _replaceable(self, estimate: Estimate) -> np.ndarray:
        idle = estimate.outcome.energy < _IDLE * estimate.outcome.weight
        return idle | (estimate.population.columns == UNPLACED)

    def _strongest(self, estimate: Estimate) -> Estimate:
        """As many components as the rank allows, without those that the others can stand in for."""
        kept = np.arange(estimate.size)
        cosines = estimate.cosines([rows[:, MEAN] for rows in estimate.rows])
        likeness = cosines.prod(axis=0) + 1e-9 * np.eye(estimate.size)
        energy = np.where(self._replaceable(estimate), estimate.outcome.energy, np.inf)
        while len(kept) > self.rank:
            unique = energy[kept] / np.linalg.inv(likeness[np.ix_(kept, kept)]).diagonal()
            kept = np.delete(kept, unique.argmin())
        return estimate.select(kept)

    def _converge(self, start: Estimate, tolerance: float) -> Estimate:
        """Sweep until the objective settles, dropping new components that explain nothing."""
        estimate, previous = self.sweeps.begin(start), np.inf
        for left in reversed(range(self.most_sweeps)):
            self.sweeps.sweep(estimate, self._learn)
            energy, is_placed = estimate.outcome.energy, estimate.population.columns != UNPLACED
            kept = is_placed | (energy >= min(_LEAST_ENERGY, energy.max()))
            if left and previous < np.inf and not kept.all():
                estimate = self.sweeps.begin(self.sweeps.end(estimate).select(kept))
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
            estimate.population.noise = self.scale.noise(misfit)

    def _learn_prior(self, estimate: Estimate, mode: int, summary: np.ndarray) -> None:
        population, sums = estimate.population, summary[:, : estimate.size]
        offset, squares, freedom, evidence = sums[OFFSET:ENERGY]
        population.mean[mode] += offset / len(estimate.rows[mode])
        # MacKay's update. From a floor below the variance of the mean, it can grow again.
        floor = _NARROWEST * population.noise / (evidence + 1e-150)
        variance = np.maximum(squares / np.maximum(freedom, 1e-9), floor)
        population.variance[mode] = self._bounded(variance, mode)

        lower, norms = np.tril(sums[HESSIAN:], -1), np.sqrt(sums[HESSIAN:].diagonal()) + 1e-150
        # Estimates share this array until they change it.
        population.correlation = population.correlation.copy()
        population.correlation[mode] = (lower + lower.T) / np.outer(norms, norms)
        np.fill_diagonal(population.correlation[mode], 1)

    def _bounded(self, variance: np.ndarray, mode: int) -> np.ndarray:
        """As an idle component shrinks in one mode, it must not grow without end in another."""
        square = self.scale.square if mode == self.sweeps.time else 1
        return np.minimum(variance, _WIDEST * square)
