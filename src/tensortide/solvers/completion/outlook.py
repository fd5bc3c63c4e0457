"""What to expect of entries to come: of new ids, of the next time step, and of drift."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from tensortide.kernels.normal_equations import constant_deviance
from tensortide.solvers.completion.estimate import MEAN, ROOT, Estimate, Population
from tensortide.solvers.completion.starts import Scale
from tensortide.state import State
from tensortide.tensor.entries import Entries

# A new row is expected to be like the mean of about this many that came before it. They count by
# their first entries, as those are what such a guess has to predict.
_NEWCOMERS = 500
# Per batch that touches it, a row may move by this share of the population's variance, if the model
# explains nothing. The more it explains, the less can have moved.
_DRIFT = 0.025
_OLD_ROW_WEIGHT = 0.01
_PERSISTENCE_RIDGE = 0.1
# Ratios of deviances and of mean squares that mark a change of magnitude.
_OUTWEIGHING, _FAR_LARGER = 4, 100

_ARRAYS = ("columns", "mean", "variance", "correlation", "newcomer", "support", "persistence")


@dataclass
class Outlook:
    population: Population
    newcomer: np.ndarray
    """Per mode, the row to expect of a new id or time step."""
    support: np.ndarray
    """Per mode, the weight of the newcomers behind it."""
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
        newcomer, outcome = np.empty_like(estimate.population.mean), estimate.outcome
        support, steps = np.empty(len(estimate.rows)), entries.cells[:, -1]
        for mode, rows in enumerate(estimate.rows):
            slices, arrivals = entries.cells[:, mode], np.full(len(rows), steps.max())
            np.minimum.at(arrivals, slices, steps)
            is_new = ~rows[:, ROOT].any(axis=1)
            later = is_new.sum() - np.sort(arrivals[is_new]).searchsorted(arrivals, "right")
            weights = np.bincount(slices, arrivals[slices] == steps) * np.exp(-later / _NEWCOMERS)
            # Older rows only matter where newcomers are few.
            weights[~is_new] *= _OLD_ROW_WEIGHT
            support[mode] = weights.sum()
            newcomer[mode] = weights @ rows[:, MEAN] / support[mode]

        persistence = _persistence([rows[:, MEAN] for rows in estimate.rows], newcomer[-1])
        drift = _DRIFT * outcome.unexplained(scale.deviance) ** 3
        seen = scale.level, scale.deviance, scale.square, len(steps)
        return cls(estimate.population, newcomer, support, persistence, drift, *seen)

    def covers(self, entries: Entries, loss: int) -> bool:
        """False for values of such another magnitude that they outweigh all those reviewed."""
        allowed = _OUTWEIGHING * self.baseline * (self.reviewed + len(entries.values))
        return constant_deviance(loss, entries.values, self.level) <= allowed

    def welcome(self, mode: int, rows: np.ndarray, counts: np.ndarray) -> None:
        """Move the expected row toward new rows, which came with these numbers of entries."""
        mean = self.newcomer[mode]
        self.support[mode] = self.support[mode] * np.exp(-len(rows) / _NEWCOMERS) + counts.sum()
        mean += counts @ (rows - mean) / self.support[mode]

    def forecast(self, newest: np.ndarray) -> np.ndarray:
        """The time row to follow the newest one."""
        mean = self.newcomer[-1]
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
        known["newcomer"], known["support"] = known["newcomer"].copy(), known["support"].copy()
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
    ridge = np.diag(_PERSISTENCE_RIDGE * system.diagonal() + 1e-300)
    return (shared + np.linalg.solve(system + ridge, target - shared * system.sum(1))).clip(0, 1)
