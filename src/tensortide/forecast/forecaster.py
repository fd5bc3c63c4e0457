"""The forecaster: a mix of simple rules, weighted by how they would have done on each series."""

from typing import NamedTuple, TypeVar

import numpy as np

from tensortide.forecast.cycles import Cycles
from tensortide.forecast.rules import Read, apply_rules

_Amounts = TypeVar("_Amounts", float, np.ndarray)

_TRIALS = 384
_ROUNDS_TRIED = 4
# A rule's weight falls with this power of how far it has lain behind the best offer.
_SHARPNESS = 4
# Beside a weekday's own trials, all trials together count as so many for its weights.
_SHARED_TRIALS = 64
# The share of the weight that is left out at each end of the offers.
_TRIMMED = 0.3
_ANY_DAY = np.array([-1])


class Mix(NamedTuple):
    """What trials on the history have shown for one range of horizons. Series come last."""

    weights: np.ndarray
    """Of the rules on each weekday, and then on any: (8, rules, series)."""
    least: np.ndarray
    """0 for a series that has not been negative, and else minus infinity."""
    values: np.ndarray
    forecasts: np.ndarray
    """Of each trial; NaN where unknown."""

    def apply(self, offers: np.ndarray, weekdays: np.ndarray = _ANY_DAY) -> np.ndarray:
        order, series = offers.argsort(axis=0), np.arange(offers.shape[-1])
        weights = self.weights[weekdays[:, None], order, series]
        return np.maximum(middle_mean(np.sort(offers, axis=0), weights), self.least)

    def size(self) -> np.ndarray:
        return known_mean(np.abs(self.values))

    def misses(self, coverage: float) -> np.ndarray:
        """In `error_units`: the mean miss, and the two that hold `coverage` between them."""
        misses = (self.values - self.forecasts) / error_units(self.forecasts, self.size())
        count = (~np.isnan(misses)).sum(axis=0)
        outer = np.maximum((count + 1) * (1 - coverage) / 2 - 1, 0).astype(np.int64)
        ends = np.stack([outer, count - 1 - outer])
        low, high = np.take_along_axis(np.sort(misses, axis=0), ends, axis=0)
        # Of n misses the extremes hold (n - 1) / (n + 1). Beyond them, tails count as logistic.
        reach = np.maximum(np.log((1 + coverage) / (1 - coverage)) / np.log(count.clip(2)), 1)
        low, high = low * reach, high * reach
        return np.stack([known_mean(np.abs(misses)), np.minimum(low, 0), np.maximum(high, 0)])

    def around(self, values: np.ndarray, coverage: float) -> np.ndarray:
        """The parts of a `Forecast` with these values (targets, series)."""
        spread, below, above = self.misses(coverage)[:, None] * error_units(values, self.size())
        return np.stack([values, spread, np.maximum(values + below, self.least), values + above])


class Forecast(NamedTuple):
    """Each is (targets, series), and NaN where nothing is known."""

    values: np.ndarray
    spread: np.ndarray
    """The mean absolute error to expect."""
    low: np.ndarray
    high: np.ndarray


class Forecaster:
    """Forecasts from the windows at positions `first` to `origin`.

    With `power` 1 it seeks the least absolute error, and so typical values; with 2, means. It
    runs fewer trials with a `stride` above 1.
    """

    def __init__(
        self, cycles: Cycles, read: Read, first: int, origin: int, power: int = 1, stride: int = 1
    ) -> None:
        self._cycles, self._read, self._origin, self._power = cycles, read, origin, power
        self._first = max(first, origin - cycles.span + 1)
        self._stride, self.weekdays = stride, cycles.weekdays
        self._trials: dict[int, tuple[Mix, np.ndarray]] = {}
        self._mixes: dict[int, Mix] = {}

    def forecast(self, targets: np.ndarray, coverage: float = 0.9) -> Forecast:
        """For one or more positions after the origin."""
        offers, weekdays = self.offers(targets), self.weekdays(targets)
        result = np.empty((4, *offers.shape[1:]))
        for number, chosen in self.by_horizon(targets):
            mix = self.mix(number)
            result[:, chosen] = mix.around(mix.apply(offers[:, chosen], weekdays[chosen]), coverage)
        return Forecast(*result)

    def values(self, targets: np.ndarray) -> np.ndarray:
        """Those of `forecast`, without the cost of its errors."""
        offers, weekdays = self.offers(targets), self.weekdays(targets)
        result = np.empty(offers.shape[1:])
        for number, chosen in self.by_horizon(targets):
            result[chosen] = self._tried(number)[0].apply(offers[:, chosen], weekdays[chosen])
        return result

    def offers(self, targets: np.ndarray) -> np.ndarray:
        return apply_rules(self._cycles, self._read, self._first, np.array([self._origin]), targets)

    def by_horizon(self, targets: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """The number of each range of horizons, with a mask of its targets."""
        longest_tried = max(1, (self._origin - self._first) // 3)
        horizons = np.clip(targets - self._origin, 1, longest_tried)
        numbers = self._cycles.horizons.searchsorted(horizons) - 1
        return [(number, numbers == number) for number in np.unique(numbers).tolist()]

    def mix(self, number: int) -> Mix:
        """For a range of horizons; 0 is the next window."""
        if number not in self._mixes:
            mix, offers = self._tried(number)
            # One weekday's weights would flatter its few trials.
            self._mixes[number] = mix._replace(forecasts=mix.apply(offers))
        return self._mixes[number]

    def _tried(self, number: int) -> tuple[Mix, np.ndarray]:
        if number not in self._trials:
            self._trials[number] = self._try_rules(*self._cycles.horizons[number : number + 2])
        return self._trials[number]

    def _try_rules(self, above: int, longest: int) -> tuple[Mix, np.ndarray]:
        """On every recent window and on ever fewer older ones. The mix lacks its forecasts."""
        reach = max([_TRIALS, *(int(_ROUNDS_TRIED * length) for length in self._cycles.lengths)])
        reach = max(1, min(reach, self._origin - self._first + 1 - longest))
        steps = np.arange(min(_TRIALS, reach))
        ages = steps + ((reach - len(steps)) * (steps / len(steps)) ** 2).astype(np.int64)
        targets = self._origin - ages
        origins = targets - longest + steps % (longest - above)
        origins, targets = (part[thinned(len(steps), self._stride)] for part in (origins, targets))
        offers = apply_rules(self._cycles, self._read, self._first, origins, targets)
        values = self._read(targets)
        # What lies beyond every offer says nothing of which is better.
        errors = np.abs(values.clip(offers.min(axis=0), offers.max(axis=0)) - offers) ** self._power
        weekdays = self.weekdays(targets)
        counts = np.equal.outer(range(8), weekdays) + _SHARED_TRIALS / len(targets)
        regrets = np.moveaxis(counts @ np.nan_to_num(errors - errors.min(axis=0)), 1, 0)
        regrets += 1e-9 * regrets.max(axis=1, keepdims=True) + 1e-300
        weights = (regrets.min(axis=1, keepdims=True) / regrets) ** _SHARPNESS
        weights /= weights.sum(axis=1, keepdims=True)
        has_negatives = (values < 0).any(axis=0) | (offers[0] < 0).any(axis=0)
        least = np.where(has_negatives, -np.inf, 0)
        return Mix(weights, least, values, values), offers


def middle_mean(offers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of those that ascend along the first axis, so that no outlier among them counts."""
    return np.add.reduce(middle_shares(np.add.accumulate(weights), weights) * offers)


def middle_shares(reached: _Amounts, weights: _Amounts) -> _Amounts:
    """What offers count for in that mean, by their weights and the sums of those so far."""
    shares = np.minimum(reached, 1 - _TRIMMED) - np.maximum(reached - weights, _TRIMMED)
    return np.maximum(shares, 0.0) / (1 - 2 * _TRIMMED)


def thinned(trials: int, stride: int) -> np.ndarray:
    """Which of so many trials a forecaster with this stride runs. A short history needs all."""
    return np.linspace(0, trials - 1, min(trials, _TRIALS // stride)).astype(np.int64)


def error_units(values: _Amounts, size: _Amounts) -> _Amounts:
    """Errors grow as the root of a value, as those of counts do."""
    return (abs(values) + size / 16) ** 0.5 + 1e-100


def known_mean(values: np.ndarray) -> np.ndarray:
    count = (~np.isnan(values)).sum(axis=0)
    return np.nansum(values, axis=0) / np.where(count, count, np.nan)
