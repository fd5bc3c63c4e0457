"""What is believed of the rows that some entries touch, for the components in use."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

MEAN, VARIANCE, ROOT, CENTRE, PULL = range(5)
"""The parts of a row: its posterior, then its prior in the terms of `kernels.posteriors`."""

UNPLACED = -1


@dataclass
class Population:
    """The prior that each mode's rows share, and the noise. Arrays are (order, components)."""

    columns: np.ndarray
    """Each component's column of the factors, or UNPLACED."""
    mean: np.ndarray
    variance: np.ndarray
    correlation: np.ndarray
    """Per mode, the correlation between components in what entries tell of a row."""
    noise: float
    """The deviance that an entry has on average."""
    least: float
    """The loss is never taken at a smaller model value."""

    @property
    def shrinkage(self) -> np.ndarray:
        return self.noise / self.variance

    def copy(self) -> Self:
        return replace(self, mean=self.mean.copy(), variance=self.variance.copy())


@dataclass
class Outcome:
    """How well an estimate explains its entries."""

    objectives: list[float] = field(default_factory=list)
    """The variational free energy per entry, after each sweep."""
    weight: float = 0.0
    curvature: float = 0.0
    deviance: float = 0.0
    energy: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Per component, its sum of squares in units of the noise."""

    def unexplained(self, baseline: float) -> float:
        """The share that is left of a deviance per entry."""
        return min(1.0, self.deviance / self.weight / baseline)

    @property
    def change(self) -> float:
        """How far the last sweep moved the objective."""
        return abs(self.objectives[-1] - self.objectives[-2]) if self.objectives[1:] else math.inf


@dataclass
class Estimate:
    population: Population
    rows: list[np.ndarray]
    """Per mode, (slices, parts, components)."""
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def size(self) -> int:
        return len(self.population.columns)

    @property
    def objective(self) -> float:
        return self.outcome.objectives[-1]

    def cosines(self, factors: list[np.ndarray]) -> np.ndarray:
        """Per mode, between each component and each column of other factors for the same rows."""
        pairs = zip(self.rows, factors, strict=True)
        return np.array([_unit(rows[:, MEAN]).T @ _unit(factor) for rows, factor in pairs])

    def select(self, kept: np.ndarray) -> Self:
        old = self.population
        population = replace(
            old,
            columns=old.columns[kept],
            mean=old.mean[:, kept],
            variance=old.variance[:, kept],
            correlation=old.correlation[:, kept][:, :, kept],
        )
        return replace(self, population=population, rows=[rows[:, :, kept] for rows in self.rows])

    def extend(self, starts: list[np.ndarray], variance: np.ndarray) -> Self:
        """With further components, whose rows in each mode start at `starts` (slices, count)."""
        old, count = self.population, variance.shape[1]
        correlation = np.tile(np.eye(self.size + count), (len(starts), 1, 1))
        correlation[:, : self.size, : self.size] = old.correlation
        population = replace(
            old,
            columns=np.append(old.columns, [UNPLACED] * count),
            mean=np.hstack([old.mean, [start.mean(axis=0) for start in starts]]),
            variance=np.hstack([old.variance, variance]),
            correlation=correlation,
        )
        extended = [np.pad(rows, ((0, 0), (0, 0), (0, count))) for rows in self.rows]
        for rows, start in zip(extended, starts, strict=True):
            rows[:, MEAN, self.size :] = start
        return replace(self, population=population, rows=extended)


def _unit(matrix: np.ndarray) -> np.ndarray:
    return matrix / (np.linalg.norm(matrix, axis=0) + 1e-150)
