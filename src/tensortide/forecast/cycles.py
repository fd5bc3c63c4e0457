"""The cycles that a stream may follow, and the windows that lie whole cycles apart."""

from bisect import bisect
from datetime import timedelta
from functools import lru_cache
from itertools import pairwise

import numpy as np

from tensortide.core.calendar import DAY, EARLIEST, HOUR, LATEST, Calendar

LAGS = 6
"""How many rounds of each cycle a forecast looks back on."""

_WEEK = 7 * DAY
_YEAR = 31_556_952_000_000
# Time steps have no calendar: days in a week, months in a year, hours in a day and in a week.
_STEP_CYCLES = (7, 12, 24, 168)
_LONGEST_CYCLE = 100_000
_LEAST_REACH = 24
# For each weekday from Monday on, how many days ago the last ones of its kind were.
_IS_WEEKEND = np.arange(7) > 4
_DAYS_BACK = np.array(
    [
        [back for back in range(1, 7 * LAGS) if _IS_WEEKEND[(day - back) % 7] == kind][:LAGS]
        for day, kind in enumerate(_IS_WEEKEND)
    ]
)
# For workdays and then the weekend, in how many days each weekday comes to one of those.
_DAYS_UNTIL = np.array([[0, 0, 0, 0, 0, 2, 1], [5, 4, 3, 2, 1, 0, 0]])


class Cycles:
    """All lengths are in windows, and positions are those of `Calendar.position`."""

    def __init__(self, calendar: Calendar) -> None:
        self._calendar, length = calendar, calendar.length
        if calendar.counts_steps:
            periods = {f"{steps} steps": steps for steps in _STEP_CYCLES}
        elif length < DAY:
            periods = {"1 hour": HOUR, "1 day": DAY, "1 week": _WEEK}
        else:
            # Weekdays matter more to a day than its date does.
            periods = {"1 week": _WEEK, "1 year": 52 * _WEEK if length < _WEEK else _YEAR}
        self.names = [name for name, p in periods.items() if 2 <= p / length <= _LONGEST_CYCLE]
        self.lengths = [periods[name] / length for name in self.names]
        """Ascending. One that windows do not divide is not a whole number."""
        reach = max([_LEAST_REACH, *self.lengths[-2:-1]])
        ages = np.r_[0:4, np.geomspace(4, reach, 6), np.linspace(0, reach, 9)]
        self.recent = np.unique(ages.round().astype(np.int64))
        """The ages of the windows that tell the present level, from 0."""
        self.span = round(LAGS * max([reach, *self.lengths]))
        """How many windows a history keeps."""
        self.horizons = np.unique(np.r_[0, 2 ** np.arange(21), self.lengths].astype(np.int64))
        """The bounds of the ranges of horizons that share their weights."""
        self._back = np.outer(np.arange(1, LAGS + 1), self.lengths).round().astype(np.int64)
        self.periods = list(self.lengths)
        """The lengths that the rules go by. Where there are days in a week, the day comes twice:
        the second time, a workday follows the workday before it, and a weekend the last one."""
        self._kind_of_day = len(self.lengths) - 1 if self.names[-2:] == ["1 day", "1 week"] else 0
        if self._kind_of_day:
            self.periods.insert(self._kind_of_day, DAY / length)
        self._has_weekdays = "1 week" in self.names
        if self._has_weekdays:
            offset = calendar.local(calendar.start_at(0)).utcoffset() or timedelta()
            self._since_monday = (
                calendar.start_at(0) + round(offset.total_seconds() * 1e6) + 3 * DAY
            )
        # Longer windows follow the wall clock by themselves.
        self._shifts = not calendar.counts_steps and length <= HOUR and calendar.zone.key != "UTC"

    def lags(self, positions: np.ndarray) -> np.ndarray:
        """(lags, cycles, positions): the windows at the same point of earlier rounds."""
        return self.earlier(positions, self._back[:, :, None])

    def period_lags(self, positions: np.ndarray) -> np.ndarray:
        """As `lags`, for the `periods`."""
        lags = self.lags(positions)
        if not (place := self._kind_of_day):
            return lags
        back = (_DAYS_BACK.T * self.periods[place]).round().astype(np.int64)
        return np.insert(lags, place, self.earlier(positions, back[:, self.weekdays(positions)]), 1)

    def twins(self, origins: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """(periods, targets): the first window after the origin that is like the target."""
        periods = np.array(self.periods)[:, None]
        rounds = np.ceil((targets - origins) / periods) - 1
        twins = self.earlier(targets, (rounds * periods).round().astype(np.int64))
        if place := self._kind_of_day:
            kinds = _IS_WEEKEND[self.weekdays(targets)].astype(np.int64)
            days = rounds[place] - _DAYS_UNTIL[kinds, self.weekdays(twins[place])]
            twins[place] = self.earlier(targets, (days * periods[place]).round().astype(np.int64))
        return twins

    def weekdays(self, positions: np.ndarray) -> np.ndarray:
        """From 0 for Monday; all 0 where the week is no cycle."""
        if not self._has_weekdays:
            return np.zeros(positions.shape, np.int64)
        return (self.wall(positions) * self._calendar.length + self._since_monday) // DAY % 7

    def earlier(self, positions: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """So many windows before on the wall clock, so that summer time shifts no cycle."""
        if not self._shifts:
            return positions - windows
        wall = self.wall(positions) - windows
        return wall - self._offsets(wall - self._offsets(wall))

    def wall(self, positions: np.ndarray) -> np.ndarray:
        """Positions on the wall clock, but for a constant."""
        return positions + self._offsets(positions) if self._shifts else positions

    def _offsets(self, positions: np.ndarray) -> np.ndarray:
        if not positions.size:
            return positions
        calendar = self._calendar
        first, last = (
            calendar.start_at(int(p)) // _YEAR for p in (positions.min(), positions.max())
        )
        years = (
            range(first, last + 1)
            if last - first < 3
            else np.unique((positions * calendar.length + calendar.start_at(0)) // _YEAR).tolist()
        )
        changes = np.vstack([self._changes(year) for year in years])
        return changes[changes[:, 0].searchsorted(positions, "right") - 1, 1]

    @lru_cache(256)  # noqa: B019 (cycles_of keeps the object anyway)
    def _changes(self, year: int) -> np.ndarray:
        """Rows of a position and the clock's offset from there on."""
        calendar = self._calendar

        def offset(position: int) -> int:
            moment = calendar.local(min(max(calendar.start_at(position), EARLIEST), LATEST))
            shift = moment.utcoffset() - calendar.local(0).utcoffset()  # type: ignore[operator]
            return round(shift.total_seconds() * 1e6 / calendar.length)

        edges = [calendar.position(year * _YEAR + week * _YEAR // 52) for week in range(53)]
        changes = [(edges[0], offset(edges[0]))]
        for start, stop in pairwise(edges):
            if (after := offset(stop)) != changes[-1][1]:
                steps = bisect(range(start, stop), False, key=lambda p: offset(p) == after)
                changes.append((start + steps, after))
        return np.array(changes)


def cycles_of(calendar: Calendar) -> Cycles:
    """Shared among equal calendars, since it remembers the changes of their clock."""
    return _shared(calendar.window, calendar.zone.key)


@lru_cache(16)
def _shared(window: str, timezone: str) -> Cycles:
    return Cycles(Calendar(window, timezone))
