"""The time mode: which window a time means, and the row that stands for it."""

from contextlib import suppress
from typing import Any

import numpy as np

from tensortide.errors import InputError
from tensortide.forecast.outlook import Outlook
from tensortide.query.view import View
from tensortide.state.decomposition import Decomposition
from tensortide.state.schema.events import EVENTS, WINDOWS, calendar_of


class Timeline:
    """The retained windows, oldest first. A model fitted to indices counts time steps."""

    def __init__(self, view: View) -> None:
        # The view caches this object. A reference back would keep its copy of the model alive.
        state, factor = view.state, view.factor(view.time_mode)
        self.outlook = Outlook(Decomposition(state))
        events = EVENTS.get(state, None)
        self._time_format = events.time_format if events else None
        self.calendar = calendar_of(state)
        rows = np.arange(factor.table.first, factor.table.size)
        rows = rows[~np.isin(rows, view.gaps(view.time_mode))]
        starts = WINDOWS.get(state).read(rows)[:, 0] if events else rows
        # A late event may have added a row for an earlier window, and a stray's may be superseded.
        order = len(starts) - 1 - np.unique(starts[::-1], return_index=True)[1]
        self.starts, self.rows = starts[order], factor.rows(rows[order]).astype(np.float64)
        self.now = self.calendar.start_at(self.outlook.origin + 1)
        """The start of the window after the latest that was learnt, strays aside."""

    @classmethod
    def of(cls, view: View) -> "Timeline":
        return view.cached("timeline", lambda: cls(view))

    def labels(self) -> list[str]:
        return [self.calendar.label(start) for start in self.starts.tolist()]

    def read(self, times: list[Any] | None) -> np.ndarray:
        """The window start of each time, spelled as in events or in files; None is now."""
        if times is None:
            return np.array([self.now])
        # polars takes longer to import than most queries take to answer.
        import polars as pl

        from tensortide.ingest.events.times import NO_TIME, TimeReader
        from tensortide.ingest.files.dates import YEAR_1974, read_dates

        column = pl.Series(list(map(str, times)), dtype=pl.String)
        own_format = self._time_format
        reader, moments = (
            TimeReader(self.calendar, own_format, False),
            np.full(len(column), NO_TIME),
        )
        # Only for a clock that starts near 0 is 20200403 a number of seconds and not a date.
        if own_format or 0 <= self.starts[0] < self.now < YEAR_1974:
            moments = reader.read(column)
        if (unread := moments == NO_TIME).any():
            # An ambiguous date is reported below, as there is no line or option to point to.
            with suppress(InputError):
                moments[unread] = read_dates(column.filter(unread), self.calendar, None, 1)
        if (unread := moments == NO_TIME).any():
            raise InputError(f"{times[unread.argmax()]!r} is not {reader.wanted}")
        return self.calendar.starts(moments)

    def find(self, starts: np.ndarray) -> np.ndarray:
        """The position of each window, or -1."""
        positions = np.minimum(self.starts.searchsorted(starts), len(self.starts) - 1)
        return np.where(self.starts[positions] == starts, positions, -1)

    def rows_at(self, starts: np.ndarray) -> np.ndarray:
        """Each window's own row or, if it has none, a forecast."""
        positions = self.find(starts)
        rows, absent = self.rows[positions], positions < 0
        if absent.any():
            rows[absent] = self.outlook.time_rows(self.calendar.positions(starts[absent]))
        return rows

    def is_unknown(self, starts: np.ndarray) -> np.ndarray:
        """A mask of the past windows without a row: they were empty, or retention passed them."""
        return (starts < self.now) & (self.find(starts) < 0)
