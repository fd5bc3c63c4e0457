"""What to expect of entries to come: of new ids, of the next time step, and of drift."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from tensortide.entries import Entries
from tensortide.solvers.completion.estimate import MEAN, Estimate, Population
from tensortide.state import State

# A new row is expected to be like the mean of about this many that came before it. They count by
# their first entries, as those are what such a guess has to predict.
_NEWCOMERS = 500
# Per batch that touches it, a row may move by this share of the population's variance, if the model
# explains nothing. The more it explains, the less can have moved.
_DRIFT = 0.025


@dataclass
class Outlook:
    population: Population
    """Its means are those of newcomers."""
    support: np.ndarray
    """Per mode, the weight of the newcomers behind the mean."""
    persistence: np.ndarray
    """Per component, the correlation of a time row with the one before."""
    drift: float
    baseline: float
    """The deviance per entry of a constant model."""

    @classmethod
    def from_review(cls, estimate: Estimate, entries: Entries, baseline: float) -> Self:
        population, outcome = estimate.population.copy(), estimate.outcome
        support, steps = np.empty(len(estimate.rows)), entries.cells[:, -1]
        for mode, rows in enumerate(estimate.rows):
            slices, arrivals = entries.cells[:, mode], np.full(len(rows), steps.max())
            np.minimum.at(arrivals, slices, steps)
            later = len(rows) - np.sort(arrivals).searchsorted(arrivals, "right")
            weights = np.bincount(slices, arrivals[slices] == steps) * np.exp(-later / _NEWCOMERS)
            support[mode] = weights.sum()
            population.mean[mode] = weights @ rows[:, MEAN] / support[mode]

        swings = estimate.rows[-1][:, MEAN] - population.mean[-1]
        products = (swings[1:] * swings[:-1]).sum(axis=0)
        persistence = np.maximum(products, 0) / (np.square(swings).sum(axis=0) + 1e-300)
        unexplained = min(1.0, outcome.deviance / outcome.weight / baseline)
        return cls(population, support, persistence, _DRIFT * unexplained**3, baseline)

    def welcome(self, mode: int, rows: np.ndarray, counts: np.ndarray) -> None:
        """Move the mean toward new rows, which came with these numbers of entries."""
        mean = self.population.mean[mode]
        self.support[mode] = self.support[mode] * np.exp(-len(rows) / _NEWCOMERS) + counts.sum()
        mean += counts @ (rows - mean) / self.support[mode]

    def forecast(self, newest: np.ndarray) -> np.ndarray:
        """The time row to follow the newest one."""
        mean = self.population.mean[-1]
        return mean + self.persistence * (newest - mean)

    @classmethod
    def load(cls, state: State) -> Self:
        """The mean and the support are copies, as every batch changes them."""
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


_ARRAYS = ("columns", "mean", "variance", "correlation", "support", "persistence")
