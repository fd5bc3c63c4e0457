"""Where a window lies in the cycles that people live by."""

import math
from datetime import timedelta

import numpy as np

from tensortide.core.calendar import DAY, HOUR, Calendar

_WEEK = 7 * DAY
_YEAR = 31_556_952_000_000
# Time steps have no calendar, so these are tried: days in a week, months in a year, and hours in
# a day and in a week.
_STEP_CYCLES = (7, 12, 24, 168)
_DAY_PARTS = 4
_SATURDAY = 5


class Clock:
    def __init__(self, calendar: Calendar) -> None:
        self._calendar, length = calendar, calendar.length
        cycles: list[float] = []
        if calendar.counts_steps:
            cycles += [math.lcm(cycle, length) // length for cycle in _STEP_CYCLES]
        elif length < _WEEK:
            cycles += [math.lcm(cycle, length) // length for cycle in (HOUR, DAY, _WEEK)]
        elif length < _YEAR:
            cycles.append(_YEAR / length)
        self.cycles = np.unique(np.array([1, *cycles], np.float64))
        """In windows, ascending from 1."""
        self.slots = 1
        """How many kinds of window each id keeps its usual share for."""
        if not calendar.counts_steps and length <= DAY:
            self.slots = 7 if length == DAY else 2 * _DAY_PARTS
        self.half_life = 20.0 if calendar.counts_steps else min(max(2 * _WEEK / length, 4), 200)
        """Of those shares, in windows."""

    def position(self, start: int) -> float:
        """In windows on the wall clock, so that a change of summer time shifts no season."""
        if self._calendar.counts_steps:
            return start / self._calendar.length
        offset = self._calendar.local(start).utcoffset() or timedelta()
        return (start + offset.total_seconds() * 1e6) / self._calendar.length

    def slot(self, position: float) -> int:
        """The weekday of a day; for a shorter window, its part of a workday or weekend day."""
        if self.slots == 1:
            return 0
        day = self._day_of_week(position)
        if self._calendar.length == DAY:
            return int(day)
        return (day >= _SATURDAY) * _DAY_PARTS + int(day % 1 * _DAY_PARTS)

    def is_new_kind_of_day(self, position: float, first: float) -> bool:
        """Whether a stream that began at `first` is in its first weekend, or first workdays."""
        if self.slots == 1 or (position - first) * self._calendar.length >= _WEEK:
            return False
        return (self._day_of_week(position) >= _SATURDAY) != (self._day_of_week(first) >= _SATURDAY)

    def _day_of_week(self, position: float) -> float:
        """At the window's middle, from 0 on Monday morning. 1970 began on a Thursday."""
        return ((position + 0.5) * self._calendar.length / DAY + 3) % 7
