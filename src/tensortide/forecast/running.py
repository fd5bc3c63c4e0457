"""Forecasts of each next window of a series, at a small part of the forecaster's cost.

The rules make their offers for a stretch of windows at once. Most rules follow the latest windows,
so each offer is then moved by what its rule would remember of the misses since.
"""

import math
from collections.abc import Sequence

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.forecast.forecaster import error_units, middle_mean
from tensortide.forecast.rules import drifts, responses
from tensortide.forecast.series import Series
from tensortide.state import State
from tensortide.state.schema.forecast import SeriesKeys

# The weights are fitted, and a stretch is planned, after at most so many windows.
_WINDOWS_PER_FIT, _STRETCH = 1024, 128
# A miss counts as at most so many spreads, and two such in a row end a stretch.
_SURPRISE = 6
# The stored plan is (rows, rules, columns). Its first row begins with these, and the offers for the
# windows of the stretch follow the weights.
_FITTED_AT, _STARTS_AT, _LEAST, _SIZE, _MISS = range(5)
_WEIGHTS, _OFFERS = 1, 2


class _Stretch:
    """One column's way through a plan, which the plan and the values since decide."""

    def __init__(self, plan: np.ndarray, leaders: np.ndarray, gains: np.ndarray, rates: np.ndarray):
        self._least, self._size, self._miss = plan[0, _LEAST : _MISS + 1].tolist()
        self._weights, self._offers = plan[_WEIGHTS], plan[_OFFERS:]
        self._led, self._gains, self._rates = self._offers[:, leaders], gains, rates
        self._misses = np.zeros(len(rates))
        self._expected: dict[int, tuple[float, float]] = {}
        self.surprises = 0

    def expect(self, step: int) -> tuple[float, float]:
        if step not in self._expected:
            offers = self._offers[step] + self._gains * self._misses
            order = offers.argsort()
            value = max(middle_mean(offers[order], self._weights[order]).item(), self._least)
            self._expected[step] = value, self._miss * error_units(value, self._size)
        return self._expected[step]

    def note(self, step: int, value: float) -> None:
        expected, spread = self.expect(step)
        if not math.isnan(value + expected):
            # A NaN spread leaves the value as it is.
            believed = max(min(value, expected + _SURPRISE * spread), expected - _SURPRISE * spread)
            self.surprises = self.surprises + 1 if believed != value else 0
            self._misses += self._rates * (believed - self._led[step] - self._misses)
            self._expected.clear()


class RunningForecast(Series):
    def __init__(
        self, state: State, keys: SeriesKeys, calendar: Calendar, empty: Sequence[float]
    ) -> None:
        super().__init__(state, keys, calendar, empty)
        self.stores_plans = True
        """Otherwise `expect` leaves the state as it is."""
        self._plan: np.ndarray | None = None
        self._columns: list[_Stretch] = []
        self._start = self._stop = self._reached = 0

    def expect(self, position: int, windows: int = 1) -> list[list[tuple[float, float]]]:
        """For a few windows from `position` on, and each column: nearly the value and the spread
        that the forecaster gives."""
        plan = self._keys.weights.find(self._state)
        if plan is None or not self._has_reached(plan, position, windows):
            self._follow(plan := self._planned(position, windows, plan))
            if self.stores_plans:
                self._keys.weights.set(self._state, plan)
        steps = range(position - self._start, position - self._start + windows)
        return [[column.expect(step) for column in self._columns] for step in steps]

    def _note_rewriting(self, position: int) -> None:
        if position < self._reached:
            self._plan = None
        plan = self._keys.weights.find(self._state)
        if plan is not None and 0 < plan.item(0, _STARTS_AT, 0) - position <= _STRETCH:
            self._keys.weights.set(self._state, plan[:_OFFERS])

    def _has_reached(self, plan: np.ndarray, position: int, windows: int) -> bool:
        """Note the windows before `position`, if the plan covers it and they hold no surprise."""
        if plan is not self._plan or position < self._reached:
            self._follow(plan)
        if not self._start <= position <= self._stop - windows or not (span := self.span):
            return False
        for earlier in range(self._reached, min(position, span.last + 1)):
            for column, value in zip(self._columns, self.at(earlier, span), strict=True):
                column.note(earlier - self._start, value)
                if column.surprises > 1:
                    return False
            self._reached = earlier + 1
        return True

    def _follow(self, plan: np.ndarray) -> None:
        columns = np.moveaxis(plan, -1, 0).copy()
        self._plan, self._columns = plan, [_Stretch(c, *responses(self.cycles)) for c in columns]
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
