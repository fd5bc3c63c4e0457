"""What to expect of entries to come: of new ids, of the next time step, and of drift."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from tensortide.entries import Entries
from tensortide.kernels.normal_equations import constant_deviance
from tensortide.solvers.completion.estimate import MEAN, Estimate, Population
from tensortide.solvers.completion.starts import Scale
from tensortide.state import State

# A new row is expected to be like the mean of about this many that came before it. They count by
# their first entries, as those are what such a guess has to predict.
_NEWCOMERS = 500
# Per batch that touches it, a row may move by this share of the population's variance, if the model
# explains nothing. The more it explains, the less can have moved.
_DRIFT = 0.025
_OUTWEIGHING = 4
_FAR_LARGER = 100
_RIDGE = 0.1


@dataclass
class Outlook:
    population: Population
    """Its means are those of newcomers."""
    support: np.ndarray
    """Per mode, the weight of the newcomers behind the mean."""
    persistence: np.ndarray
    """Per component, the correlation of a time row with the one before."""
    drift: float
    level: float
    baseline: float
    """The best constant model at the last review, and its deviance per entry."""
    square: float
    reviewed: float
    """The mean square of the model values in that review, and how many entries it saw."""

    @classmethod
    def from_review(cls, estimate: Estimate, entries: Entries, scale: Scale) -> Self:
        population, outcome = estimate.population.copy(), estimate.outcome
        support, steps = np.empty(len(estimate.rows)), entries.cells[:, -1]
        for mode, rows in enumerate(estimate.rows):
            slices, arrivals = entries.cells[:, mode], np.full(len(rows), steps.max())
            np.minimum.at(arrivals, slices, steps)
            later = len(rows) - np.sort(arrivals).searchsorted(arrivals, "right")
            weights = np.bincount(slices, arrivals[slices] == steps) * np.exp(-later / _NEWCOMERS)
            support[mode] = weights.sum()
            population.mean[mode] = weights @ rows[:, MEAN] / support[mode]

        persistence = _persistence([rows[:, MEAN] for rows in estimate.rows], population.mean[-1])
        drift = _DRIFT * outcome.unexplained(scale.deviance) ** 3
        seen = scale.level, scale.deviance, scale.square, len(steps)
        return cls(population, support, persistence, drift, *seen)

    def covers(self, entries: Entries, loss: int) -> bool:
        """False for values of such another magnitude that they outweigh all those reviewed."""
        allowed = _OUTWEIGHING * self.baseline * (self.reviewed + len(entries.values))
        return constant_deviance(loss, entries.values, self.level) <= allowed

    def welcome(self, mode: int, rows: np.ndarray, counts: np.ndarray) -> None:
        """Move the mean toward new rows, which came with these numbers of entries."""
        mean = self.population.mean[mode]
        self.support[mode] = self.support[mode] * np.exp(-len(rows) / _NEWCOMERS) + counts.sum()
        mean += counts @ (rows - mean) / self.support[mode]

    def forecast(self, newest: np.ndarray) -> np.ndarray:
        """The time row to follow the newest one."""
        mean = self.population.mean[-1]
        return mean + self.persistence * (newest - mean)

    def widened(self, scale: Scale) -> Population:
        """The population, with room for values that are far larger than those it was learnt on."""
        population = replace(self.population.copy(), least=scale.least)
        if scale.square > _FAR_LARGER * self.square:
            population.noise = max(population.noise, scale.noise(scale.deviance))
            population.variance[-1] += scale.square
        return population

    @classmethod
    def load(cls, state: State) -> Self | None:
        """None before the first batch. What every batch changes is copied."""
        if "completion" not in state.meta:
            return None
        known = state.meta["completion"] | {
            name: state.arrays[f"completion/{name}"] for name in _ARRAYS
        }
        known["mean"], known["support"] = known["mean"].copy(), known["support"].copy()
        population = Population(**{part.name: known.pop(part.name) for part in fields(Population)})
        return cls(population, **known)

    def save(self, state: State) -> None:
        known: dict[str, Any] = vars(self) | vars(self.population)
        del known["population"]
        state.arrays.update({f"completion/{name}": known.pop(name) for name in _ARRAYS})
        state.meta["completion"] = {name: float(value) for name, value in known.items()}


def _persistence(factors: list[np.ndarray], mean: np.ndarray) -> np.ndarray:
    """By least squares on the cells, not on each component alone, as components may cancel."""
    swings = factors[-1] - mean
    metric = np.prod([rows.T @ rows / len(rows) for rows in factors[:-1]], axis=0)
    system, target = metric * (swings.T @ swings), (metric * (swings[:-1].T @ swings[1:])).sum(1)
    # Each is shrunk toward the one that suits all.
    shared = max(0.0, target.sum()) / (system.sum() + 1e-300)
    ridge = np.diag(_RIDGE * system.diagonal() + 1e-300)
    return (shared + np.linalg.solve(system + ridge, target - shared * system.sum(1))).clip(0, 1)


_ARRAYS = ("columns", "mean", "variance", "correlation", "support", "persistence")
