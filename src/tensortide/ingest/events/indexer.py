"""Giving ids and windows their rows."""

from typing import NamedTuple

import numpy as np

from tensortide.config.root import Config
from tensortide.core.limits import MAX_EVENTS_PER_WINDOW, MAX_IDS_PER_MODE
from tensortide.errors import InputError
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.ids import IdRows
from tensortide.ingest.events.time_rows import TimeRows
from tensortide.state import State
from tensortide.tensor.entries import Entries, gather_entries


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
    times: Entries | None = None
    """Where a cell's latest reading counts, the same cells with its event time as float64."""


class Indexer:
    """Runs ahead of the Stream, which must apply its windows in order.

    If one is not applied, make a new indexer from the state.
    """

    def __init__(self, config: Config, state: State | None = None, keep_all: bool = False) -> None:
        state = state or State()
        self._settings = config.settings
        self._modes = [IdRows(ids) for ids in state.ids or [[] for _ in config.events.modes]]
        self._time_rows = TimeRows(config, state, keep_all)
        # Sums of float32 values are made in float64, where their order leaves no trace.
        self._order_matters = self._settings.dtype == "float64" and config.events.value is not None

    @property
    def newest(self) -> int:
        """The latest window start indexed; the smallest int64 before the first."""
        return self._time_rows.newest

    def expired(self, starts: np.ndarray) -> np.ndarray:
        """A mask of the window starts that retention has passed. `index` refuses their events."""
        return self._time_rows.expired(starts)

    def index(self, events: Events) -> Window:
        """One or more events as a window, whatever their order. An error changes nothing."""
        if len(events) > MAX_EVENTS_PER_WINDOW:
            raise InputError(f"a window holds at most {MAX_EVENTS_PER_WINDOW:,} events")
        first, last = int(events.starts.min()), int(events.starts.max())
        if first <= self.newest and self.expired(events.starts).any():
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
        new_starts = self._time_rows.add(starts, len(events))
        rows = self._time_rows.rows(starts)
        coords[:, -1] = rows if first == last else rows[np.searchsorted(starts, events.starts)]
        self._time_rows.retire()
        if self._settings.merge == "latest":
            entries, times = self._latest(coords, events)
            return Window(entries, new_ids, new_starts, len(events), late, times=times)
        return Window(self._merged(coords, events), new_ids, new_starts, len(events), late)

    def _latest(self, coords: np.ndarray, events: Events) -> tuple[Entries, Entries]:
        """Each cell's latest reading, and its time."""
        places = gather_entries(coords, np.arange(len(events)), "latest", np.float64)
        if len(places.values) < len(events):
            # Of two values for a cell at the same instant, the larger counts as the later.
            order = np.lexsort((events.values, events.times))
            places = gather_entries(coords[order], order, "latest", np.float64)
        chosen = places.values.astype(np.intp)
        return (
            places._replace(values=events.values[chosen].astype(self._settings.dtype)),
            places._replace(values=events.times[chosen].astype(np.float64)),
        )

    def _merged(self, coords: np.ndarray, events: Events) -> Entries:
        merge, dtype = self._settings.merge, self._settings.dtype
        entries = gather_entries(coords, events.values, merge, dtype)
        if len(entries.values) == len(events) or not self._order_matters:
            return entries
        order = np.lexsort((events.values, events.times))
        return gather_entries(coords[order], events.values[order], merge, dtype)
