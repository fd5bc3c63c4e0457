"""Series that a state keeps for as long as their cycles need, whatever the retention."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.forecast.cycles import cycles_of
from tensortide.forecast.forecaster import Forecast, Forecaster, Mix, error_units
from tensortide.forecast.rules import responses
from tensortide.state import State
from tensortide.state.schema.forecast import SeriesKeys, Span

# `expect` fits its weights, and forecasts a stretch of windows, after at most so many.
_WINDOWS_PER_FIT, _STRETCH = 256, 16
# A miss of so many spreads ends a stretch early.
_SURPRISE = 6
# The rows of the stored plan.
_FITTED_AT, _STARTS_AT, _LEAST, _SIZE, _MISS, _RESPONSES = range(6)
_VALUES, _WEIGHTS = _RESPONSES + _STRETCH, _RESPONSES + 2 * _STRETCH
_LAPS = 2**22


class Series:
    """A column for each of `empty`, which is its value in a window that was never written.

    NaN is a value with no weight. Positions are those of `Calendar.position`, in any order.
    """

    def __init__(
        self, state: State, keys: SeriesKeys, calendar: Calendar, empty: Sequence[float]
    ) -> None:
        self._state, self._keys, self.cycles = state, keys, cycles_of(calendar)
        self._empty = np.array(empty, np.float64)

    @property
    def span(self) -> Span | None:
        return self._keys.span.get(self._state, None)

    def read(self, positions: np.ndarray) -> np.ndarray:
        """With an axis added for the columns. NaN before the first window and after the last."""
        if (span := self.span) is None:
            return np.full((*positions.shape, len(self._empty)), np.nan)
        data = self._keys.values.get(self._state).data
        laps, rows = np.divmod(positions - span.anchor, self.cycles.span)
        stored = data.take(rows, axis=0, mode="clip")
        later = stored[..., 0] * (rows < len(data)) - _stamp(laps)
        values = np.where((later == 0)[..., None], stored[..., 1:], self._empty)
        values[(later > 0) | (positions < span.first) | (positions > span.last)] = np.nan
        return values

    def write(self, position: int, values: Sequence[float] | np.ndarray) -> None:
        """Does nothing for a window whose place a later one has taken."""
        state, span = self._state, self.span or Span(position, position, position)
        table = self._keys.values.open(state, 1 + len(self._empty), np.float32)
        lap, row = divmod(position - span.anchor, self.cycles.span)
        table.grow(row + 1)
        if table.data[row, 0] > (stamp := _stamp(lap)):
            return
        table.mark(np.array([row]))
        table.data[row, 0], table.data[row, 1:] = stamp, values
        plan = self._keys.weights.find(state)
        if plan is not None and 0 < plan[_STARTS_AT, 0] - position <= _STRETCH:
            self._keys.weights.set(state, _with_row(plan, _STARTS_AT, np.inf))
        span.first, span.last = min(span.first, position), max(span.last, position)
        self._keys.span.set(state, span)

    def ignore(self, first: int, stop: int) -> None:
        """Give no weight to the windows from `first` to before `stop`."""
        for position in range(max(first, stop - self.cycles.span), stop):
            self.write(position, np.full(len(self._empty), np.nan))

    def forecast(self, positions: np.ndarray) -> Forecast:
        """From the windows written before all of these."""
        return self._forecaster(int(positions.min())).forecast(positions)

    def expect(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """Nearly the values and spreads of `forecast`, at a small part of its cost.

        It stores the forecasts for a stretch of windows, and moves each by the misses before it.
        """
        plan, span = self._keys.weights.find(self._state), self.span
        # What a short history has shown goes out of date sooner.
        patience = min(max((position - span.first) // 8, 1), _WINDOWS_PER_FIT) if span else 1
        if plan is not None and 0 <= position - plan[_STARTS_AT, 0] < min(patience, _STRETCH):
            done = position - int(plan[_STARTS_AT, 0])
            planned = plan[_VALUES : _VALUES + done + 1]
            spreads = plan[_MISS] * error_units(planned, plan[_SIZE])
            misses = self.read(np.arange(position - done, position)) - planned[:-1]
            misses[np.isnan(misses)] = 0
            moves = misses * plan[_RESPONSES : _RESPONSES + done][::-1]
            if not (np.abs(misses) > _SURPRISE * spreads[:-1]).any():
                return np.maximum(planned[-1] + moves.sum(axis=0), plan[_LEAST]), spreads[-1]
        plan = self._plan(position, plan, patience)
        self._keys.weights.set(self._state, plan)
        return plan[_VALUES].copy(), plan[_MISS] * error_units(plan[_VALUES], plan[_SIZE])

    def _plan(self, position: int, plan: np.ndarray | None, patience: int) -> np.ndarray:
        forecaster, ages = self._forecaster(position), self.cycles.recent
        if plan is None or not 0 <= position - plan[_FITTED_AT, 0] < patience:
            mix = forecaster.mix(0)
            plan = np.vstack([np.zeros((_WEIGHTS, len(self._empty))), mix.weights])
            plan[_FITTED_AT], plan[_LEAST] = position, mix.least
            plan[_SIZE], plan[_MISS] = mix.size(), mix.misses(0)[0]
            near = ages < _STRETCH
            plan[_RESPONSES + ages[near]] = responses(self.cycles)[:, near].T @ mix.weights
        plan, untried = _with_row(plan, _STARTS_AT, position), plan[:0]
        offers = forecaster.offers(position + np.arange(_STRETCH))
        plan[_VALUES:_WEIGHTS] = Mix(plan[_WEIGHTS:], plan[_LEAST], untried, untried).apply(offers)
        return plan

    def _forecaster(self, before: int) -> Forecaster:
        span = self.span or Span(before, before, before)

        def read(positions: np.ndarray) -> np.ndarray:
            return np.where((positions < before)[..., None], self.read(positions), np.nan)

        return Forecaster(self.cycles, read, span.first, min(span.last, before - 1))


def _stamp(laps: Any) -> Any:
    """Exact in float32, and never 0, which marks a row that was not written."""
    return (laps + _LAPS) % (2 * _LAPS) + 1


def _with_row(plan: np.ndarray, row: int, value: float) -> np.ndarray:
    plan = plan.copy()
    plan[row] = value
    return plan
