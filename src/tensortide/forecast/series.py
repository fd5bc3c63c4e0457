"""Series that a state keeps for as long as their cycles need, whatever the retention."""

from collections.abc import Sequence

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.forecast.cycles import cycles_of
from tensortide.forecast.forecaster import Forecast, Forecaster, Mix, error_summary, mixed
from tensortide.state import State
from tensortide.state.schema.forecast import SeriesKeys, Span

_WINDOWS_PER_FIT = 64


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
        written = (stored[..., 0] == _stamp(laps)) & (rows < len(data))
        values = np.where(written[..., None], stored[..., 1:], self._empty)
        values[(positions < span.first) | (positions > span.last)] = np.nan
        return values

    def write(self, position: int, values: Sequence[float] | np.ndarray) -> None:
        """Does nothing for a window older than the cycles reach."""
        size, span = self.cycles.span, self.span or Span(position, position, position)
        if position <= span.last - size:
            return
        span.last = max(span.last, position)
        span.first = max(min(span.first, position), span.last - size + 1)
        self._keys.span.set(self._state, span)
        table = self._keys.values.open(self._state, 1 + len(self._empty), np.float32)
        lap, row = divmod(position - span.anchor, size)
        table.grow(row + 1)
        table.data[row, 0], table.data[row, 1:] = _stamp(lap), values
        table.mark(np.array([row]))

    def ignore(self, first: int, stop: int) -> None:
        """Give no weight to the windows from `first` to before `stop`."""
        for position in range(max(first, stop - self.cycles.span), stop):
            self.write(position, np.full(len(self._empty), np.nan))

    def forecast(self, positions: np.ndarray) -> Forecast:
        """From the windows written before all of these."""
        return self._forecaster(int(positions.min())).forecast(positions)

    def expect(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """The values and spreads of `forecast`, with weights that are fitted only now and then."""
        forecaster, target = self._forecaster(position), np.array([position])
        stored, span = self._keys.weights.find(self._state), self.span
        age = position - span.first if span else 0
        # The weights of a short history go out of date sooner.
        period = min(max(age // 8, 1), _WINDOWS_PER_FIT)
        if stored is None or not 0 <= position - stored[0, 0] < period:
            mix = forecaster.mix(0)
            fitted = np.full_like(mix.size, position)
            stored = np.vstack([fitted, mix.size, error_summary(mix.misses, 0)[0], mix.weights])
            self._keys.weights.set(self._state, stored)
        mix = Mix(stored[3:], stored[1], stored[2])
        values = mixed(mix.weights, forecaster.offers(target))[0]
        return values, mix.misses * mix.units(values)

    def _forecaster(self, before: int) -> Forecaster:
        span = self.span or Span(before, before, before)
        return Forecaster(self.cycles, self.read, span.first, min(span.last, before - 1))


def _stamp(laps):  # type: ignore[no-untyped-def]
    """Exact in float32, and never 0, which marks a row that was not written."""
    return laps % 2**23 + 1
