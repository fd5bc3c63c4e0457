"""Forecasts of each next window of a series, at a small part of the forecaster's cost.

The rules make their offers for a stretch of windows at once. Most rules follow the latest windows,
so each offer is then moved by what its rule would remember of the misses since.
"""

import math
from collections.abc import Sequence

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.forecast.forecaster import error_units, middle_shares
from tensortide.forecast.rules import drifts, responses
from tensortide.forecast.series import Series, lap_stamp
from tensortide.kernels.jit import inlined, kernel
from tensortide.state import State
from tensortide.state.schema.forecast import SeriesKeys

# The weights are fitted, and a stretch is planned, after at most so many windows.
_WINDOWS_PER_FIT, _STRETCH = 1024, 256
# A miss counts as at most so many spreads, and two such in a row end a stretch.
_SURPRISE = 6
# The stored plan is (rows, rules, columns). Its first row begins with these, and the offers for the
# windows of the stretch follow the weights.
_FITTED_AT, _STARTS_AT, _LEAST, _SIZE, _MISS = range(5)
_WEIGHTS, _OFFERS = 1, 2

_error_units, _middle_shares = inlined(error_units), inlined(middle_shares)
_lap_stamp = inlined(lap_stamp)


class RunningForecast(Series):
    def __init__(
        self, state: State, keys: SeriesKeys, calendar: Calendar, empty: Sequence[float]
    ) -> None:
        super().__init__(state, keys, calendar, empty)
        self.stores_plans = True
        """Otherwise `expect` leaves the state as it is."""
        self._responses = responses(self.cycles)
        # The way through a plan, which the plan and the values since decide.
        self._plan: np.ndarray | None = None
        self._misses = np.zeros((len(empty), self._responses.shape[1] + 1))
        self._start = self._stop = self._reached = 0

    def expect(self, position: int, windows: int = 1) -> list[list[list[float]]]:
        """For a few windows from `position` on, and each column: nearly the value and the spread
        that the forecaster gives."""
        plan, found = self._keys.weights.find(self._state), np.empty((windows, len(self._empty), 2))
        if plan is None or not self._has_reached(plan, position, found):
            self._follow(plan := self._planned(position, windows, plan))
            _expect(plan, self._responses, self._misses, 0, found)
            if self.stores_plans:
                self._keys.weights.set(self._state, plan)
        return found.tolist()

    def _note_rewriting(self, position: int) -> None:
        if position < self._reached:
            self._plan = None
        plan = self._keys.weights.find(self._state)
        if plan is not None and 0 < plan.item(0, _STARTS_AT, 0) - position <= _STRETCH:
            self._keys.weights.set(self._state, plan[:_OFFERS])

    def _has_reached(self, plan: np.ndarray, position: int, found: np.ndarray) -> bool:
        """Fill in `found`, if the plan covers those windows and those before held no surprise."""
        if plan is not self._plan or position < self._reached:
            self._follow(plan)
        start, reached = self._start, self._reached
        if not start <= position <= self._stop - len(found) or not (span := self.span):
            return False
        self._reached, ring = max(reached, min(position, span.last + 1)), self._keys.values
        shared = plan, self._responses, self._misses
        if reached < self._reached and not _note(
            *shared,
            max(reached, span.first) - start,
            self._reached - start,
            ring.get(self._state).data,
            start - span.anchor,
            self.cycles.span,
            self._empty,
            np.empty_like(found[:1]),
        ):
            return False
        _expect(*shared, position - start, found)
        return True

    def _follow(self, plan: np.ndarray) -> None:
        self._plan, self._misses[:] = plan, 0
        self._start = self._reached = int(plan[0, _STARTS_AT, 0])
        self._stop = self._start + len(plan) - _OFFERS

    def _planned(self, position: int, windows: int, earlier: np.ndarray | None) -> np.ndarray:
        forecaster, span = self.forecaster(position), self.span
        # What a short history has shown goes out of date sooner.
        patience = min(max((position - span.first) // 6, 1), _WINDOWS_PER_FIT) if span else 1
        length = max(min(patience, _STRETCH, int(self.cycles.recent[-1])), windows)
        offers = forecaster.offers(position + np.arange(length))
        plan = np.zeros((_OFFERS + length, len(offers), offers.shape[-1]))
        if earlier is not None and 0 <= position - earlier[0, _FITTED_AT, 0] < patience:
            plan[:_OFFERS] = earlier[:_OFFERS]
        else:
            mix, head = forecaster.mix(0), plan[0]
            head[_FITTED_AT], head[_LEAST], plan[_WEIGHTS] = position, mix.least, mix.weights[-1]
            head[_SIZE], head[_MISS] = mix.size(), mix.misses(0)[0]
        plan[0, _STARTS_AT], plan[_OFFERS:] = position, offers.swapaxes(0, 1)
        spreads = plan[0, _MISS] * error_units(offers[0, 0], plan[0, _SIZE])
        is_drifting = (drifts(self.cycles, offers[:, 0], plan[_WEIGHTS]) > spreads).any(axis=1)
        shortest = np.min(self.cycles.periods, where=is_drifting, initial=length)
        return plan[: _OFFERS + max(int(shortest), windows)]


@kernel
def _expect(
    plan: np.ndarray, responses: np.ndarray, misses: np.ndarray, step: int, found: np.ndarray
) -> None:
    """Fill in the value and the spread of each window from this step on, and each column."""
    rules = plan.shape[1]
    offers, weights = np.empty(rules, np.float64), np.empty(rules, np.float64)
    for window in range(len(found)):
        for column in range(plan.shape[2]):
            for rule in range(rules):
                offer, place = plan[_OFFERS + step + window, rule, column], rule
                offer += responses[1, rule] * misses[column, rule]
                while place and offer < offers[place - 1]:
                    offers[place], weights[place] = offers[place - 1], weights[place - 1]
                    place -= 1
                offers[place], weights[place] = offer, plan[_WEIGHTS, rule, column]
            value = reached = 0.0
            for place in range(rules):
                reached += weights[place]
                value += _middle_shares(reached, weights[place]) * offers[place]
            value = plan[0, _LEAST, column] if value < plan[0, _LEAST, column] else value
            units = _error_units(value, plan[0, _SIZE, column])
            found[window, column, 0], found[window, column, 1] = (
                value,
                plan[0, _MISS, column] * units,
            )


@kernel
def _note(
    plan: np.ndarray,
    responses: np.ndarray,
    misses: np.ndarray,
    first: int,
    stop: int,
    ring: np.ndarray,
    offset: int,
    length: int,
    empty: np.ndarray,
    found: np.ndarray,
) -> bool:
    """Add these steps to each rule's `misses`, after which comes the number of surprises in a row.

    Step 0 lies `offset` rows into the series' `ring`. Returns whether the plan still holds.
    """
    for step in range(first, stop):
        _expect(plan, responses, misses, step, found)
        lap, row = (offset + step) // length, (offset + step) % length
        later = (ring[row, 0] if row < len(ring) else 0.0) - _lap_stamp(lap)
        for column in range(plan.shape[2]):
            value = np.float64(ring[row, 1 + column]) if later == 0 else empty[column]
            expected, reach = found[0, column, 0], _SURPRISE * found[0, column, 1]
            if later > 0 or math.isnan(value + expected):
                continue
            # A NaN spread leaves the value as it is.
            is_surprise = abs(value - expected) > reach
            value = expected + math.copysign(reach, value - expected) if is_surprise else value
            misses[column, -1] = misses[column, -1] + 1 if is_surprise else 0.0
            if misses[column, -1] > 1:
                return False
            for rule in range(plan.shape[1]):
                led = plan[_OFFERS + step, int(responses[0, rule]), column]
                misses[column, rule] += responses[2, rule] * (value - led - misses[column, rule])
    return True
