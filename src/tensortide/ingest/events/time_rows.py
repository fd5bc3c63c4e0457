"""Which windows have a time row, how old each one is, and when it retires.

Rows are numbered as they arrive and leave from the front, but every age counts calendar windows.
"""

from collections import deque

import numpy as np

from tensortide.config.root import Config
from tensortide.state import State
from tensortide.state.schema.events import RETIRED_START, WINDOW_CLOCK, WINDOWS, WindowClock
from tensortide.state.schema.model import TIME_POSITIONS

_NEVER = np.iinfo(np.int64).min
# A backfill from before the retained span is learnt while there are fewer rows per window retained.
_ROWS_PER_RETAINED = 10
# Events this many windows ahead are strays, until they add up to this share of a usual window's.
_LEAP, _BULK = 100, 0.1
_WINDOWS_AVERAGED = 16


class TimeRows:
    """A function of the batches added, so that an indexer and its stream can each have one."""

    def __init__(self, config: Config, state: State, keep_all: bool = False) -> None:
        self._calendar = config.events.calendar()
        self._retention = None if keep_all else config.events.retention
        windows, positions = WINDOWS.find(state), TIME_POSITIONS.find(state)
        starts = windows.data[:, 0].tolist() if windows else []
        records: list[list[int]] = positions.data.tolist() if positions else []
        self.first = windows.first if windows else 0
        """The oldest row that has not retired."""
        self.retired: int = RETIRED_START.get(state, _NEVER)
        self.newest: int = max([self.retired, *starts])
        """The latest window start added; the smallest int64 before the first."""
        self.clock = WINDOW_CLOCK.get(state, WindowClock())
        self.added: list[tuple[int, int, int]] = []
        """The last batch's rows of `TIME_POSITIONS`."""
        self._held = deque(zip(starts, (record[0] for record in records), strict=True))
        self._rows = {start: row for row, start in enumerate(starts, self.first)}
        self._now, self._newest_row = records[-1][1:] if records else (-1, -1)

    def expired(self, starts: np.ndarray) -> np.ndarray:
        """A mask of the window starts that have no row and are too old to get one."""
        retention = self._retention or 0
        is_full = 0 < _ROWS_PER_RETAINED * retention <= len(self._held)
        passed = starts <= (self.newest if is_full else self.retired)
        if not passed.any():
            return passed
        rowless = (start for start in np.unique(starts[passed]).tolist() if start not in self._rows)
        return np.isin(starts, [s for s in rowless if self._position(s) <= self._now - retention])

    def has_row(self, start: int) -> bool:
        return start in self._rows

    def rows(self, starts: list[int]) -> np.ndarray:
        """Of windows that have one."""
        return np.array([self._rows[start] for start in starts])

    def add(self, starts: list[int], events: int) -> list[int]:
        """Give rows to a batch's windows, which ascend. Returns those that had none."""
        new = [start for start in starts if start not in self._rows]
        self.added = [self._add(start, events) for start in new]
        self.newest = max([self.newest, *new])
        return new

    def retire(self) -> None:
        while self._retention and self._held[0][1] <= self._now - self._retention:
            start, position = self._held[0]
            # A stray is as old as the clock was when it came, unless the clock has followed it.
            if (dated := self._position(start)) <= self._now:
                if dated > max(position, self._now - self._retention):
                    return
                self.retired = max(self.retired, start)
            self._held.popleft()
            del self._rows[start]
            self.first += 1

    def _add(self, start: int, events: int) -> tuple[int, int, int]:
        clock, row = self.clock, self.first + len(self._held)
        if not self._held:
            clock.origin, clock.usual_events = self._calendar.position(start), events
        position = self._position(start)
        if position > self._now + _LEAP and clock.strays + events < _BULK * clock.usual_events:
            clock.strays += events
            position = self._now
        elif position > self._now:
            self._now, self._newest_row, clock.strays = position, row, 0
            clock.usual_events += (events - clock.usual_events) / _WINDOWS_AVERAGED
        self._held.append((start, position))
        self._rows[start] = row
        return position, self._now, self._newest_row

    def _position(self, start: int) -> int:
        return self._calendar.position(start) - self.clock.origin
