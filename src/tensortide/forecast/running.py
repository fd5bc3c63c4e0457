"""Forecasts of each next window of a series, at a small part of the forecaster's cost.

The forecaster plans a stretch of windows at once. Most of its rules follow the latest windows by
one of three memories, so each planned value is moved by what those hold of the misses since.
"""

import math
from collections.abc import Sequence

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.forecast.forecaster import Mix, error_units
from tensortide.forecast.rules import memories_of_rules, memory_rates
from tensortide.forecast.series import Series
from tensortide.state import State
from tensortide.state.schema.forecast import SeriesKeys

# The weights are fitted, and a stretch is planned, after at most so many windows.
_WINDOWS_PER_FIT, _STRETCH = 1024, 128
# A miss counts as at most so many spreads, and two such in a row end a stretch.
_SURPRISE = 6
# The rows of the stored plan. The rules' weights follow, and then the windows of the stretch: a
# value, and what the rules of each memory offer.
_FITTED_AT, _STARTS_AT, _LEAST, _SIZE, _MISS, _WEIGHTS = range(6)


class _Misses:
    """How far one column has come in a plan, which the plan and the values since decide."""

    def __init__(self, plan: np.ndarray, memories: np.ndarray, rates: list[float]) -> None:
        self._least, self._size, self._miss = plan[_LEAST:_WEIGHTS].tolist()
        weights, windows = np.split(plan[_WEIGHTS:], [memories.shape[1]])
        self._shares, self._rates = (memories @ weights).tolist(), rates
        self._windows = windows.reshape(-1, 1 + len(rates)).tolist()
        self._misses, self._moved = [0.0] * len(rates), 0.0
        self.surprises = 0

    def expect(self, step: int) -> tuple[float, float]:
        value = max(self._windows[step][0] + self._moved, self._least)
        return value, self._miss * error_units(value, self._size)

    def note(self, step: int, value: float) -> None:
        expected, spread = self.expect(step)
        if math.isnan(value + expected):
            return
        # A NaN spread leaves the value as it is.
        believed = max(min(value, expected + _SURPRISE * spread), expected - _SURPRISE * spread)
        self.surprises = self.surprises + 1 if believed != value else 0
        misses, offers, self._moved = self._misses, self._windows[step], 0.0
        for memory, rate in enumerate(self._rates):
            misses[memory] += rate * (believed - offers[1 + memory] - misses[memory])
            self._moved += self._shares[memory] * misses[memory]


class RunningForecast(Series):
    def __init__(
        self, state: State, keys: SeriesKeys, calendar: Calendar, empty: Sequence[float]
    ) -> None:
        super().__init__(state, keys, calendar, empty)
        self._plan: np.ndarray | None = None
        self._columns: list[_Misses] = []
        self._start = self._stop = self._reached = 0

    def expect(self, position: int, windows: int = 1) -> list[list[tuple[float, float]]]:
        """For a few windows from `position` on, and each column: nearly the value and the spread
        that the forecaster gives. Now and then it stores a new plan."""
        plan = self._keys.weights.find(self._state)
        if plan is not None and (plan is not self._plan or position < self._reached):
            self._follow(plan)
        is_planned = plan is not None and self._start <= position <= self._stop - windows
        while is_planned and self._reached < position:
            for column, value in zip(self._columns, self.at(self._reached), strict=True):
                column.note(self._reached - self._start, value)
                is_planned &= column.surprises < 2
            self._reached += 1
        if not is_planned:
            self._keys.weights.set(self._state, plan := self._planned(position, windows, plan))
            self._follow(plan)
        steps = range(position - self._start, position - self._start + windows)
        return [[column.expect(step) for column in self._columns] for step in steps]

    def write(self, position: int, values: Sequence[float] | np.ndarray) -> None:
        super().write(position, values)
        if position < self._reached:
            self._plan = None
        plan = self._keys.weights.find(self._state)
        if plan is not None and 0 < plan.item(_STARTS_AT, 0) - position <= self.cycles.recent[-1]:
            plan = plan.copy()
            plan[_STARTS_AT] = -(2**62)
            self._keys.weights.set(self._state, plan)

    def _follow(self, plan: np.ndarray) -> None:
        memories, rates = memories_of_rules(self.cycles), memory_rates(self.cycles)
        self._plan, self._columns = plan, [_Misses(column, memories, rates) for column in plan.T]
        self._start = self._reached = int(plan[_STARTS_AT, 0])
        self._stop = self._start + (len(plan) - _WEIGHTS - memories.shape[1]) // (1 + len(rates))

    def _planned(self, position: int, windows: int, earlier: np.ndarray | None) -> np.ndarray:
        forecaster, span = self.forecaster(position), self.span
        memories = memories_of_rules(self.cycles)
        # What a short history has shown goes out of date sooner.
        patience = min(max((position - span.first) // 6, 1), _WINDOWS_PER_FIT) if span else 1
        if earlier is not None and 0 <= position - earlier[_FITTED_AT, 0] < patience:
            head = earlier[: _WEIGHTS + memories.shape[1]].copy()
        else:
            mix = forecaster.mix(0)
            head = np.vstack([np.zeros((_WEIGHTS, len(mix.least))), mix.weights])
            head[_FITTED_AT], head[_LEAST] = position, mix.least
            head[_SIZE], head[_MISS] = mix.size(), mix.misses(0)[0]
        head[_STARTS_AT], weights = position, head[_WEIGHTS:]
        length = max(min(patience, _STRETCH, int(self.cycles.recent[-1])), windows)
        offers = forecaster.offers(position + np.arange(length))
        values = Mix(weights, head[_LEAST], head[:0], head[:0]).apply(offers)
        shares = memories[:, :, None] * weights
        means = np.einsum("mrs,rws->wms", shares, offers) / (shares.sum(axis=1) + 1e-300)
        return np.vstack([head, np.hstack([values[:, None], means]).reshape(-1, head.shape[1])])
