"""Where components start: as the mean and the biases at first, and at random from then on."""

import math
import sys

import numpy as np

from tensortide.kernels import losses
from tensortide.kernels.normal_equations import constant_deviance
from tensortide.solvers.completion.estimate import PULL, Estimate, Population
from tensortide.tensor.entries import Entries

# Prior variances, relative to the squared mean, of entries that start out all alike.
_LOOSE, _TIGHT = 0.1, 1e-6


class Scale:
    """The magnitudes that a set of values gives to a model of them."""

    def __init__(self, values: np.ndarray, loss: int, dtype: str) -> None:
        mean = float(values.mean())
        is_binary = loss in (losses.BERNOULLI_ODDS, losses.BERNOULLI_LOGIT)
        is_count = loss in (losses.POISSON, losses.POISSON_LOG)
        if is_binary or is_count:
            # Half an observation keeps the link finite when all values are the same.
            mean = (float(values.sum()) + 0.5) / (len(values) + is_binary)
        self.level = losses.model_value(loss, mean)
        self.curvature = losses.curvature(loss, self.level)
        precision = max(float(np.finfo(dtype).eps), 1e-10)
        rounding = self.curvature * precision**2 * float(np.square(values).mean()) + 1e-100
        self.deviance = max(constant_deviance(loss, values, self.level) / len(values), rounding)
        """Per entry, that of the constant model."""
        self.square = self.level**2 + self.deviance / self.curvature
        """About the mean square of the model values."""
        self.least = -sys.float_info.max
        if losses.needs_nonnegative(loss):
            self.least = 0.01 * float(values.min(where=values > 0, initial=self.level))
        self.least_noise = 1.0 if is_binary or is_count else rounding
        self.most_noise = 1.0 if is_binary else max(self.least_noise, self.deviance)

    def noise(self, deviance_per_entry: float) -> float:
        return float(min(max(deviance_per_entry, self.least_noise), self.most_noise))


def biases(entries: Entries, scale: Scale, loss: int, rank: int) -> Estimate:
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
    if losses.needs_nonnegative(loss):
        mean[-1, 0] /= count
        np.fill_diagonal(mean[:-1, 1:], mean[-1, 0] / spread)

    none, shape = np.empty((order, 0)), [len(rows) for rows in entries.rows]
    nothing = Population(np.empty(0, int), none, none, none[:, :, None], noise, scale.least)
    starts = [np.tile(row, (size, 1)) for row, size in zip(mean, shape, strict=True)]
    return Estimate(nothing, [np.empty((size, PULL + 1, 0)) for size in shape]).extend(
        starts, variance
    )


def with_seeds(estimate: Estimate, count: int, loss: int, rng: np.random.Generator) -> Estimate:
    """With further components, random in the ids, constant in time and small beside the noise."""
    outcome = estimate.outcome
    spread = math.sqrt(estimate.population.noise * outcome.weight / outcome.curvature / count)
    draw = rng.random if losses.needs_nonnegative(loss) else rng.standard_normal
    starts = [draw((len(rows), count)) for rows in estimate.rows[:-1]]
    starts.append(np.full((len(estimate.rows[-1]), count), 0.1 * spread))
    variance = np.full((len(starts), count), 100.0)
    variance[-1] = _TIGHT * spread**2
    return estimate.extend(starts, variance)
