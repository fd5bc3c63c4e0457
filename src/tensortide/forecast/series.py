"""Series that a state keeps for as long as their cycles need, whatever the retention."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.forecast.cycles import cycles_of
from tensortide.forecast.forecaster import Forecaster
from tensortide.state import State
from tensortide.state.schema.forecast import SeriesKeys, Span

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
        later = stored[..., 0] * (rows < len(data)) - lap_stamp(laps)
        values = np.where((later == 0)[..., None], stored[..., 1:], self._empty)
        values[(later > 0) | (positions < span.first) | (positions > span.last)] = np.nan
        return values

    def write(self, position: int, values: Sequence[float] | np.ndarray) -> None:
        """Does nothing for a window whose place a later one has taken."""
        state, keys = self._state, self._keys
        span = keys.span.get(state, None) or Span(position, position, position)
        table = keys.values.open(state, 1 + len(self._empty), np.float32)
        lap, row = divmod(position - span.anchor, self.cycles.span)
        table.grow(row + 1)
        stored = table.data[row]
        if stored.item(0) > (stamp := lap_stamp(lap)):
            return
        table.mark(np.array([row]))
        stored[0], stored[1:] = stamp, values
        if position <= span.last:
            self._note_rewriting(position)
        span.first, span.last = min(span.first, position), max(span.last, position)
        keys.span.set(state, span)

    def ignore(self, first: int, stop: int) -> None:
        """Give no weight to the windows from `first` to before `stop`."""
        nothing = np.full(len(self._empty), np.nan)
        for position in range(max(first, stop - self.cycles.span), stop):
            self.write(position, nothing)

    def _note_rewriting(self, position: int) -> None:
        """For a subclass that keeps something of the past."""

    def forecaster(self, before: int, stride: int = 1) -> Forecaster:
        """From the windows written before this position."""
        span = self.span or Span(before, before, before)
        origin = min(span.last, before - 1)

        def read(positions: np.ndarray) -> np.ndarray:
            oldest = max(int(positions.min(initial=origin)), span.first - 1)
            if positions.size <= origin - oldest:
                return np.where((positions <= origin)[..., None], self.read(positions), np.nan)
            # Trials read each window many times.
            values = self.read(np.arange(min(oldest, origin), origin + 2))
            values[-1] = np.nan
            return values.take(positions - min(oldest, origin), axis=0, mode="clip")

        return Forecaster(self.cycles, read, span.first, origin, stride=stride)


def lap_stamp(laps: Any) -> Any:
    """Exact in float32, and never 0, which marks a row that was not written."""
    return (laps + _LAPS) % (2 * _LAPS) + 1
