"""The posteriors of the rows that some entries touch, for the components in use.

Components start as the mean and the biases at first, and at random from then on.
"""

import math
import sys
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.core.losses import LOSSES, Loss
from tensortide.kernels import losses
from tensortide.kernels.normal_equations import constant_deviance
from tensortide.kernels.stored_posteriors import MEAN, PULL
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import entry_function

UNPLACED = -1


# Prior variances, relative to the squared mean, of entries that start out all alike.
_LOOSE, _TIGHT = 0.1, 1e-6


@dataclass
class HierarchicalPrior:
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

    def copy(self) -> Self:
        arrays = self.mean.copy(), self.variance.copy(), self.correlation.copy()
        return type(self)(self.columns, *arrays, self.noise, self.least)


@dataclass
class FitQuality:
    """How well an estimate explains its entries."""

    objectives: list[float] = field(default_factory=list)
    """The variational free energy per entry, after each sweep."""
    weight: float = 0.0
    curvature: float = 0.0
    deviance: float = 0.0
    energy: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Per component, its sum of squares in units of the noise."""
    time_effect: float = 0.0
    """About how far a time row's offset from the mean moves its entries, squared and added up over
    them, in units of the noise."""

    def unexplained(self, baseline: float) -> float:
        """The share that is left of a deviance per entry."""
        return min(1.0, self.deviance / self.weight / baseline)

    @property
    def change(self) -> float:
        """How far the last sweep moved the objective."""
        return abs(self.objectives[-1] - self.objectives[-2]) if self.objectives[1:] else math.inf


@dataclass
class Estimate:
    prior: HierarchicalPrior
    rows: list[np.ndarray]
    """Per mode, (slices, parts, components)."""
    quality: FitQuality = field(default_factory=FitQuality)

    @property
    def size(self) -> int:
        return len(self.prior.columns)

    @property
    def objective(self) -> float:
        return self.quality.objectives[-1]

    def cosines(self, factors: list[np.ndarray]) -> np.ndarray:
        """Per mode, between each component and each column of other factors for the same rows."""
        pairs = zip(self.rows, factors, strict=True)
        return np.array([_unit(rows[:, MEAN]).T @ _unit(factor) for rows, factor in pairs])

    def select(self, kept: np.ndarray) -> Self:
        """`kept` are the numbers of some components."""
        old = self.prior
        prior = replace(
            old,
            columns=old.columns[kept],
            mean=old.mean.take(kept, axis=1),
            variance=old.variance.take(kept, axis=1),
            correlation=old.correlation.take(kept, axis=1).take(kept, axis=2),
        )
        return replace(self, prior=prior, rows=[rows.take(kept, axis=2) for rows in self.rows])

    def extend(self, starts: list[np.ndarray], variance: np.ndarray) -> Self:
        """With further components, whose rows in each mode start at `starts` (slices, count)."""
        old, count = self.prior, variance.shape[1]
        correlation = np.tile(np.eye(self.size + count), (len(starts), 1, 1))
        correlation[:, : self.size, : self.size] = old.correlation
        prior = replace(
            old,
            columns=np.append(old.columns, [UNPLACED] * count),
            mean=np.hstack([old.mean, [start.mean(axis=0) for start in starts]]),
            variance=np.hstack([old.variance, variance]),
            correlation=correlation,
        )
        extended = [np.pad(rows, ((0, 0), (0, 0), (0, count))) for rows in self.rows]
        for rows, start in zip(extended, starts, strict=True):
            rows[:, MEAN, self.size :] = start
        return replace(self, prior=prior, rows=extended)


def _unit(matrix: np.ndarray) -> np.ndarray:
    return matrix / (np.linalg.norm(matrix, axis=0) + 1e-150)


class ValueScale:
    """The magnitudes that a set of values gives to a model of them."""

    def __init__(self, entries: Batch, loss: Loss, dtype: str) -> None:
        totals, squares, smallest = zip(*entries.collect(_value_summary), strict=True)
        count, total = entries.nnz, sum(totals)
        mean = total / count
        properties, code = LOSSES[loss], losses.loss_code(loss)
        is_binary = properties.domain == "binary"
        if properties.discrete:
            # Half an observation keeps the link finite when all values are the same.
            mean = (total + 0.5) / (count + is_binary)
        self.level = losses.model_value(code, mean)
        self.curvature = losses.curvature(code, self.level)
        precision = max(float(np.finfo(dtype).eps), 1e-10)
        rounding = self.curvature * precision**2 * sum(squares) / count + 1e-100
        self.deviance = max(entries.add_up(deviance_at, code, self.level) / count, rounding)
        """Per entry, that of the constant model."""
        self.square = self.level**2 + self.deviance / self.curvature
        """About the mean square of the model values."""
        self.least = -sys.float_info.max
        if properties.nonnegative:
            self.least = 0.01 * min(self.level, *smallest)
        self.least_noise = 1.0 if properties.discrete else rounding
        self.most_noise = 1.0 if is_binary else max(self.least_noise, self.deviance)

    def noise(self, deviance_per_entry: float) -> float:
        return float(min(max(deviance_per_entry, self.least_noise), self.most_noise))


@entry_function
def _value_summary(entries: Entries) -> tuple[float, float, float]:
    """The sum of the values and of their squares, and the smallest above 0."""
    values = entries.values
    smallest = values.min(where=values > 0, initial=np.inf)
    return float(values.sum()), float(np.square(values).sum()), float(smallest)


@entry_function
def deviance_at(entries: Entries, loss: int, level: float) -> float:
    """Of a model that is `level` everywhere."""
    return constant_deviance(loss, entries.values, level)


def biases(entries: Batch, scale: ValueScale, loss: Loss, rank: int) -> Estimate:
    """A constant component, and as far as the rank allows one per id mode that varies along it."""
    order, count = len(entries.rows), min(rank, len(entries.rows))
    noise = scale.noise(scale.deviance)
    spread = math.sqrt(noise / scale.curvature)
    mean, variance = np.ones((order, count)), np.full((order, count), _LOOSE)
    variance[:, 0] = _TIGHT
    mean[-1], variance[-1] = spread, _TIGHT * spread**2
    mean[-1, 0], variance[-1, 0] = scale.level, spread**2
    np.fill_diagonal(mean[:-1, 1:], 0)
    np.fill_diagonal(variance[:-1, 1:], 1)
    if LOSSES[loss].nonnegative:
        mean[-1, 0] /= count
        np.fill_diagonal(mean[:-1, 1:], mean[-1, 0] / spread)

    none, shape = np.empty((order, 0)), [len(rows) for rows in entries.rows]
    nothing = HierarchicalPrior(np.empty(0, int), none, none, none[:, :, None], noise, scale.least)
    starts = [np.tile(row, (size, 1)) for row, size in zip(mean, shape, strict=True)]
    return Estimate(nothing, [np.empty((size, PULL + 1, 0)) for size in shape]).extend(
        starts, variance
    )


def with_extra_components(
    estimate: Estimate, count: int, loss: Loss, rng: np.random.Generator
) -> Estimate:
    """With further components, random in the ids, constant in time and small beside the noise."""
    quality = estimate.quality
    spread = math.sqrt(estimate.prior.noise * quality.weight / quality.curvature / count)
    draw = rng.random if LOSSES[loss].nonnegative else rng.standard_normal
    starts = [draw((len(rows), count)) for rows in estimate.rows[:-1]]
    starts.append(np.full((len(estimate.rows[-1]), count), 0.1 * spread))
    variance = np.full((len(starts), count), 100.0)
    variance[-1] = _TIGHT * spread**2
    return estimate.extend(starts, variance)
