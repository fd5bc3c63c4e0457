"""Giving ids and windows their rows."""

from collections import deque
from typing import NamedTuple

import numpy as np

from tensortide.config.root import Config
from tensortide.core.limits import MAX_EVENTS_PER_WINDOW, MAX_IDS_PER_MODE
from tensortide.errors import InputError
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.ids import IdRows
from tensortide.state import State
from tensortide.state.schema.events import RETIRED_START, WINDOWS
from tensortide.tensor.entries import Entries, gather_entries

_NEVER = np.iinfo(np.int64).min


class Window(NamedTuple):
    """What one commit learns: a closed window, late events for earlier ones, or both."""

    entries: Entries
    new_ids: list[list[str]]
    """For each mode but time, the ids of the rows that follow those known."""
    new_starts: list[int]
    """The starts of the new time rows. A late event may bring one that is older than the rest."""
    events: int
    late: int
    """How many of the events belong to a window no newer than one indexed before."""


class Indexer:
    """Runs ahead of the Stream, which must apply its windows in order.

    If one is not applied, make a new indexer from the state.
    """

    def __init__(self, config: Config, state: State | None = None, keep_all: bool = False) -> None:
        state = state or State()
        self._settings = config.settings
        self._retention = None if keep_all else config.events.retention
        self._modes = [IdRows(ids) for ids in state.ids or [[] for _ in config.events.modes]]
        table = WINDOWS.find(state)
        self._starts = deque(table.data[:, 0].tolist() if table else [])
        self._size = table.size if table else 0
        self._time_rows = {
            s: row for row, s in enumerate(self._starts, table.first if table else 0)
        }
        self._retired: int = RETIRED_START.get(state, _NEVER)
        self.newest: int = max([self._retired, *self._starts])
        """The latest window start indexed; the smallest int64 before the first."""
        # Sums of float32 values are made in float64, where their order leaves no trace.
        self._order_matters = self._settings.merge == "latest" or (
            self._settings.dtype == "float64" and config.events.value is not None
        )

    def expired(self, starts: np.ndarray) -> np.ndarray:
        """A mask of the window starts that retention has passed. `index` refuses their events."""
        passed = starts <= self._retired
        if passed.any():
            # Rows retire in the order in which they came, so some of older windows may be left.
            held = [s for s in np.unique(starts[passed]).tolist() if s in self._time_rows]
            passed &= ~np.isin(starts, held)
        return passed

    def index(self, events: Events) -> Window:
        """One or more events as a window, whatever their order. An error changes nothing."""
        if len(events) > MAX_EVENTS_PER_WINDOW:
            raise InputError(f"a window holds at most {MAX_EVENTS_PER_WINDOW:,} events")
        first, last = int(events.starts.min()), int(events.starts.max())
        if first <= self._retired and self.expired(events.starts).any():
            raise InputError("an event's window is no longer retained")
        lookups = [mode.look_up(ids) for mode, ids in zip(self._modes, events.ids, strict=True)]
        for mode, lookup in zip(self._modes, lookups, strict=True):
            if mode.count + len(lookup.new) > MAX_IDS_PER_MODE:
                raise InputError(f"a mode holds at most {MAX_IDS_PER_MODE:,} ids")

        coords = np.empty((len(events), len(self._modes) + 1), np.int32)
        for n, mode in enumerate(self._modes):
            coords[:, n] = mode.add(events.ids[n], lookups[n])
        new_ids = [lookup.new for lookup in lookups]
        late = int((events.starts <= self.newest).sum()) if first <= self.newest else 0
        starts = [first] if first == last else np.unique(events.starts).tolist()
        new_starts = self._add_time_rows(starts)
        rows = np.array([self._time_rows[start] for start in starts])
        coords[:, -1] = rows if first == last else rows[np.searchsorted(starts, events.starts)]
        self._retire()
        return Window(self._merged(coords, events), new_ids, new_starts, len(events), late)

    def _add_time_rows(self, starts: list[int]) -> list[int]:
        new = [start for start in starts if start not in self._time_rows]
        self._time_rows.update((start, row) for row, start in enumerate(new, self._size))
        self._starts += new
        self._size += len(new)
        self.newest = max(self.newest, starts[-1])
        return new

    def _retire(self) -> None:
        while self._retention and len(self._starts) > self._retention:
            start = self._starts.popleft()
            del self._time_rows[start]
            self._retired = max(self._retired, start)

    def _merged(self, coords: np.ndarray, events: Events) -> Entries:
        merge, dtype = self._settings.merge, self._settings.dtype
        entries = gather_entries(coords, events.values, merge, dtype)
        if len(entries.values) == len(events) or not self._order_matters:
            return entries
        # Of two values for a cell at the same instant, the larger counts as the later.
        order = np.lexsort((events.values, events.times))
        return gather_entries(coords[order], events.values[order], merge, dtype)
