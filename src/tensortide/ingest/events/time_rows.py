"""Which windows have a time row, how old each one is, and when it retires.

Rows are numbered as they arrive and leave from the front, but every age counts calendar windows.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tensortide.config.root import Config
from tensortide.state import State
from tensortide.state.schema.events import RETIRED_START, WINDOW_CLOCK, WINDOWS, WindowClock
from tensortide.state.schema.model import TIME_POSITIONS

_NEVER = np.iinfo(np.int64).min
# A backfill from before the retained span is learnt while there are fewer rows per window retained.
_ROWS_PER_RETAINED = 10
# Events this many windows from all others are strays, until they are this share of a usual window.
_NEAR, _BULK = 8, 0.1
# This far away, it also takes this many.
FAR, _FEWEST_EVENTS = 100, 3
# One jump must not make a stray at any distance believable.
_MOST_PAUSE_GROWTH = 8
_WINDOWS_AVERAGED = 16


class TimeChange(NamedTuple):
    """What one batch does to the time rows."""

    starts: list[int]
    positions: list[tuple[int, int, int]]
    """The new rows of `WINDOWS` and of `TIME_POSITIONS`."""
    clock: WindowClock
    first: int
    """The oldest row that does not retire."""
    retired: int
    """The start of the latest window that has retired."""


class TimeRows:
    def __init__(self, config: Config, state: State, keep_all: bool = False) -> None:
        self._calendar = config.events.calendar()
        self._retention = None if keep_all else config.events.retention
        windows, positions = WINDOWS.find(state), TIME_POSITIONS.find(state)
        starts = windows.data[:, 0].tolist() if windows else []
        records: list[list[int]] = positions.data.tolist() if positions else []
        self._first = windows.first if windows else 0
        self._retired: int = RETIRED_START.get(state, _NEVER)
        self._clock = WINDOW_CLOCK.get(state, WindowClock())
        self._held = deque(zip(starts, (record[0] for record in records), strict=True))
        self._rows = {start: row for row, start in enumerate(starts, self._first)}
        self._now, self._newest_row = records[-1][1:] if records else (-1, -1)
        self.newest: int = starts[self._newest_row - self._first] if starts else _NEVER
        """The start of the latest window, strays aside; the smallest int64 before the first."""

    def expired(self, starts: np.ndarray) -> np.ndarray:
        """A mask of the window starts that have no row and are too old to get one."""
        retention = self._retention or 0
        is_full = 0 < _ROWS_PER_RETAINED * retention <= len(self._held)
        passed = starts <= (self.newest if is_full else self._retired)
        if not passed.any():
            return passed
        rowless = (start for start in np.unique(starts[passed]).tolist() if start not in self._rows)
        return np.isin(starts, [s for s in rowless if self._position(s) <= self._now - retention])

    def has_row(self, start: int) -> bool:
        """Other than a stray's, which is placed elsewhere in time."""
        row = self._rows.get(start)
        return row is not None and self._held[row - self._first][1] == self._position(start)

    def add(self, starts: list[int], counts: list[int]) -> tuple[np.ndarray, TimeChange]:
        """The rows of a batch's windows, which ascend and have so many events."""
        self._clock, new, positions = replace(self._clock), [], []
        for start, events in zip(starts, counts, strict=True):
            if start not in self._rows or self._outgrows_stray(start, events):
                new.append(start)
                positions.append(self._add(start, events))
            self._clock.awaited = max(0, self._clock.awaited - events)
        rows = np.array([self._rows[start] for start in starts])
        self._retire()
        return rows, TimeChange(new, positions, self._clock, self._first, self._retired)

    def _outgrows_stray(self, start: int, events: int) -> bool:
        """The solvers have weighted that row by its place, so the window gets another."""
        clock, position = self._clock, self._position(start)
        needed = self._events_needed(max(position - self._now, clock.earliest - position))
        return not self.has_row(start) and events >= max(needed, _BULK * clock.usual_events)

    def _retire(self) -> None:
        while self._retention and self._held[0][1] <= self._now - self._retention:
            start, position = self._held[0]
            if self._rows[start] == self._first:
                # A stray is as old as the clock was when it came, unless the clock has followed it.
                if (dated := self._position(start)) <= self._now:
                    if dated > max(position, self._now - self._retention):
                        return
                    self._retired = max(self._retired, start)
                del self._rows[start]
            self._held.popleft()
            self._first += 1

    def _add(self, start: int, events: int) -> tuple[int, int, int]:
        clock, row = self._clock, self._first + len(self._held)
        step = self._position(start) - self._now
        if not self._held or (clock.awaited and not -_NEAR <= step <= FAR):
            # Positions never go back, so the calendar moves, and any earlier rows become strays.
            clock.origin, clock.usual_events, step = clock.origin + step - 1, events, 1
            clock.earliest = self._now + 1
            # This one may be the stray. But a sparse stream must not do so at every event.
            clock.awaited = _FEWEST_EVENTS if row < _FEWEST_EVENTS else clock.awaited
        position = self._now + step
        if clock.strays + events < self._events_needed(max(step, clock.earliest - position)):
            clock.strays += events
            position = self._now if step > 0 else clock.earliest
        elif position < clock.earliest:
            clock.earliest, clock.strays = position, 0
        elif step > 0:
            self._now, self._newest_row, self.newest, clock.strays = position, row, start, 0
            clock.usual_events += (events - clock.usual_events) / _WINDOWS_AVERAGED
            most = _MOST_PAUSE_GROWTH * max(clock.longest_pause, _NEAR)
            clock.longest_pause = max(clock.longest_pause, min(step, most))
        self._held.append((start, position))
        self._rows[start] = row
        return position, self._now, self._newest_row

    def _events_needed(self, distance: int) -> float:
        """To believe a window that is so far from all others."""
        if distance <= max(_NEAR, 2 * self._clock.longest_pause):
            return 0
        return max(_BULK * self._clock.usual_events, _FEWEST_EVENTS if distance > FAR else 0)

    def _position(self, start: int) -> int:
        return self._calendar.position(start) - self._clock.origin
