"""The time row of a window that has not been learnt.

The latest row alone is a poor guess: it is noisy, its window may be unfinished, and the next
window may fall on another hour or weekday. So the forecast is a fading mean of the earlier rows at
the same point of a cycle, with the cycle and the rate of fading that would have predicted the
stream's own recent rows best.
"""

import numpy as np

from tensortide.core.calendar import DAY, Calendar

_HISTORY = 1024
_BACKTEST_ROWS = 96
# The weight of a row relative to the next newer one. A tie goes to the first.
_FADING = (0.7, 0.9, 0.98, 0.5, 0.2)


class Forecast:
    def __init__(self, calendar: Calendar, starts: np.ndarray, rows: np.ndarray) -> None:
        self._calendar = calendar
        self._rows = rows[-_HISTORY:]
        self._numbers = self._number(starts[-_HISTORY:])
        count = len(self._rows)
        tested = np.arange(max(1, count - _BACKTEST_ROWS), count)

        def error(choice: tuple[int, float]) -> float:
            misses = self._means(self._numbers[tested], tested, *choice) - self._rows[tested]
            # With squares, one unusual window would decide.
            return np.linalg.norm(misses, axis=1).sum()

        cycles = _cycles(calendar)
        self._choice = min(((cycle, fading) for cycle in cycles for fading in _FADING), key=error)

    def rows(self, starts: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(starts, return_inverse=True)
        phases, again = np.unique(self._number(distinct) % self._choice[0], return_inverse=True)
        known = np.full(len(phases), len(self._rows))
        return self._means(phases, known, *self._choice)[again[places]]

    def _means(
        self, numbers: np.ndarray, known: np.ndarray, cycle: int, fading: float
    ) -> np.ndarray:
        """The forecast for window `numbers[i]` from the first `known[i]` rows."""
        earlier = np.arange(len(self._rows)) < known[:, None]
        alike = earlier & (self._numbers % cycle == numbers[:, None] % cycle)
        used = np.where(alike.any(axis=1, keepdims=True), alike, earlier)
        ages = used[:, ::-1].cumsum(axis=1)[:, ::-1]
        weights = (fading ** np.arange(len(self._rows) + 1))[ages] * used
        return weights @ self._rows / weights.sum(axis=1, keepdims=True)

    def _number(self, starts: np.ndarray) -> np.ndarray:
        """Windows counted on the wall clock, so that a cycle survives the change to summer time."""
        calendar = self._calendar
        if calendar.counts_steps:
            return starts // calendar.length
        moments = [calendar.local(start).replace(tzinfo=None) for start in starts.tolist()]
        if calendar.months:
            return np.array(moments, "datetime64[M]").astype(np.int64) // calendar.months
        return np.array(moments, "datetime64[us]").astype(np.int64) // calendar.length


def _cycles(calendar: Calendar) -> list[int]:
    """In windows: none, and the day, the week or the year, where windows divide them."""
    if calendar.counts_steps:
        return [1, 7, 12, 24, 168]
    length, periods = (
        (calendar.months, [12]) if calendar.months else (calendar.length, [DAY, 7 * DAY])
    )
    return sorted({1, *(period // length for period in periods if period % length == 0)})
