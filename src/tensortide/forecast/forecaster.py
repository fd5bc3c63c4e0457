"""The forecaster: a mix of simple rules, weighted by how they would have done on each series."""

from typing import NamedTuple

import numpy as np

from tensortide.forecast.cycles import Cycles
from tensortide.forecast.rules import Read, apply_rules

Q = {"cases": 256, "rounds": 3, "power": 8.0, "ridge": 0.1, "huber": 0.5, "it": 2, "curve": 2}
_LEAST_CASES = 4


class Mix(NamedTuple):
    """What trials on the history have shown for one range of horizons."""

    weights: np.ndarray
    """(rules, series)."""
    size: np.ndarray
    """The mean magnitude of each series."""
    misses: np.ndarray
    """(trials, series): each trial's value less its forecast, in `units`; NaN where unknown."""

    def units(self, values: np.ndarray) -> np.ndarray:
        """Errors grow as the root of a value, as those of counts do."""
        return np.sqrt(np.abs(values) + self.size / 16) + 1e-100


class Forecast(NamedTuple):
    """Each is (targets, series), and NaN where nothing is known."""

    values: np.ndarray
    spread: np.ndarray
    """The mean absolute error to expect."""
    low: np.ndarray
    high: np.ndarray


class Forecaster:
    """Forecasts from the windows at positions `first` to `origin`."""

    def __init__(self, cycles: Cycles, read: Read, first: int, origin: int) -> None:
        self._cycles, self._read, self._first, self._origin = cycles, read, first, origin
        self._mixes: dict[int, Mix] = {}

    def forecast(self, targets: np.ndarray, coverage: float = 0.9) -> Forecast:
        """For one or more positions after the origin."""
        offers = self.offers(targets)
        result = np.empty((4, *offers.shape[1:]))
        ranges = self.horizon_ranges(targets)
        for number in np.unique(ranges).tolist():
            mix, chosen = self.mix(number), ranges == number
            values = mixed(mix.weights, offers[:, chosen])
            result[:, chosen] = values
            result[1, chosen] = 0
            result[1:, chosen] += error_summary(mix.misses, coverage)[:, None] * mix.units(values)
        return Forecast(*result)

    def offers(self, targets: np.ndarray) -> np.ndarray:
        origins = np.full(len(targets), self._origin)
        return apply_rules(self._cycles, self._read, self._first, origins, targets)

    def horizon_ranges(self, targets: np.ndarray) -> np.ndarray:
        """Horizons up to the same power of 2 share their weights, as far as they can be tried."""
        horizons = np.clip(targets - self._origin, 1, max(1, (self._origin - self._first) // 3))
        return np.ceil(np.log2(horizons)).astype(np.int64)

    def mix(self, horizon_range: int) -> Mix:
        if horizon_range not in self._mixes:
            self._mixes[horizon_range] = self._try_rules(2**horizon_range)
        return self._mixes[horizon_range]

    def _try_rules(self, longest: int) -> Mix:
        """On every recent window and ever fewer older ones, back to the third round of a cycle."""
        reach = max([Q["cases"], *(Q["rounds"] * length for length in self._cycles.lengths)])
        reach = max(1, min(reach, self._origin - self._first + 1 - longest))
        steps = np.arange(min(Q["cases"], int(reach)))
        ages = steps + (reach - len(steps)) * (steps / len(steps)) ** Q["curve"]
        targets = self._origin - ages.astype(np.int64)
        origins = targets - longest + steps % max(1, longest // 2)
        offers = apply_rules(self._cycles, self._read, self._first, origins, targets)
        values = self._read(targets)
        tried = ~np.isnan(values + offers[0])
        errors = np.where(tried, values - offers, 0)
        weights = _fit_weights(errors.transpose(2, 0, 1)).T
        size = np.where(tried, np.abs(values), 0).sum(0) / np.maximum(tried.sum(0), 1)
        mix, forecasts = Mix(weights, size, values), mixed(weights, offers)
        return mix._replace(misses=(values - forecasts) / mix.units(forecasts))


def mixed(weights: np.ndarray, offers: np.ndarray) -> np.ndarray:
    """Weights may be negative, but a forecast stays among the offers."""
    return np.einsum("rs,rcs->cs", weights, offers).clip(offers.min(axis=0), offers.max(axis=0))


def error_summary(misses: np.ndarray, coverage: float) -> np.ndarray:
    """The mean magnitude of the misses, and the two that `coverage` of them lie between."""
    count = (~np.isnan(misses)).sum(axis=0)
    outer = np.maximum((count + 1) * (1 - coverage) / 2 - 1, 0).astype(np.int64)
    low, high = np.take_along_axis(np.sort(misses, axis=0), np.stack([outer, count - 1 - outer]), 0)
    mean = np.nansum(np.abs(misses), axis=0) / np.where(count, count, np.nan)
    return np.stack([mean, np.minimum(low, 0), np.maximum(high, 0)])


def _fit_weights(errors: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, from errors (series, rules, trials).

    They start from each rule's own error, and move toward those with the least absolute error
    together, by reweighted least squares.
    """
    errors = errors / (np.abs(errors).max(axis=(1, 2), keepdims=True) + 1e-300)
    alone = np.abs(errors).mean(axis=2, keepdims=True) + 1e-30
    prior = (alone.min(axis=1, keepdims=True) / alone) ** Q["power"]
    prior /= prior.sum(axis=1, keepdims=True)
    weights, identity = prior, np.eye(errors.shape[1])
    for _ in range(int(Q["it"])):
        misses = np.abs(weights.transpose(0, 2, 1) @ errors)
        typical = misses.mean(axis=2, keepdims=True) + 1e-30
        gram = (errors / np.maximum(misses, Q["huber"] * typical)) @ errors.transpose(0, 2, 1)
        stiffness = Q["ridge"] * Q["cases"] * typical / (
            prior * prior.shape[1] + 1e-3
        ) + 1e-9 * gram.max(axis=(1, 2), keepdims=True)
        sides = np.concatenate([stiffness * prior, np.ones_like(prior)], axis=2)
        free, correction = np.split(np.linalg.solve(gram + stiffness * identity, sides), 2, axis=2)
        weights = free + correction * ((1 - free.sum(1)) / correction.sum(1))[:, None]
    return weights[:, :, 0]
