"""Giving ids and windows their rows."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.config.root import Config
from tensortide.core.limits import MAX_EVENTS_PER_WINDOW, MAX_IDS_PER_MODE
from tensortide.errors import InputError
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.ids import IdLookup, IdRows, Ids
from tensortide.ingest.events.merging import Merging
from tensortide.ingest.events.origins import SourcesOf, first_sources
from tensortide.ingest.events.time_rows import TimeChange, TimeRows
from tensortide.state import State


class Window(NamedTuple):
    """What one commit learns: a closed window, late events for earlier ones, or both."""

    entries: Batch
    new_ids: list[list[str]]
    """For each mode but time, the ids that had no row, in the order of `rows_for_new`."""
    new_starts: list[int]
    """The starts of the new time rows. A late event may bring one that is older than the rest."""
    events: int
    late: int
    """How many of the events belong to a window no newer than one indexed before."""
    time_change: TimeChange
    times: Batch | None = None
    """Where a cell's latest reading counts, the same cells with its event time as float64."""
    sources_of: SourcesOf | None = None
    unfinished: bool = False
    """More events of its last window may follow, so a small total says nothing."""
    coords: np.ndarray | None = None
    """Each event's row in every mode; None if the events are on shards."""


class Numbering(NamedTuple):
    """The rows given to some ids and window starts, and the rest of their `Window`."""

    id_rows: list[np.ndarray]
    time_rows: np.ndarray
    new_ids: list[list[str]]
    new_starts: list[int]
    events: int
    late: int
    time_change: TimeChange

    def window(self, entries: Batch, times: Batch | None, sources_of: SourcesOf) -> Window:
        return Window(
            entries,
            self.new_ids,
            self.new_starts,
            self.events,
            self.late,
            self.time_change,
            times=times,
            sources_of=sources_of,
        )


class Indexer:
    """Runs ahead of the Stream, which must apply its windows in order.

    If one is not applied, make a new indexer from the state. It follows the ids that are erased
    from the state or expire, but must not be ahead when that happens.
    """

    def __init__(self, config: Config, state: State | None = None, keep_all: bool = False) -> None:
        state = state or State()
        self.merging, self.id_modes = Merging.of(config), len(config.events.modes)
        self._modes = [IdRows(state, mode) for mode in range(self.id_modes)]
        self._time_rows = TimeRows(config, state, keep_all)

    @property
    def newest(self) -> int:
        """The start of the latest window, strays aside; the smallest int64 before the first."""
        return self._time_rows.newest

    def has_row(self, start: int) -> bool:
        return self._time_rows.has_row(start)

    def expired(self, starts: np.ndarray) -> np.ndarray:
        """A mask of the window starts that retention has passed. `index` refuses their events."""
        return self._time_rows.expired(starts)

    def find(self, events: Events) -> list[np.ndarray]:
        """For each mode, the events' rows; -1 for an id that has none."""
        return [mode.look_up(ids).rows for mode, ids in zip(self._modes, events.ids, strict=True)]

    def look_up(self, mode: int, ids: Ids) -> IdLookup:
        """Changes nothing."""
        return self._modes[mode].look_up(ids)

    def index(self, events: Events) -> Window:
        """One or more events as a window, whatever their order. An error changes nothing."""
        starts, counts = [int(events.starts.min())], [len(events)]
        if starts[0] != events.starts.max():
            starts, counts = (x.tolist() for x in np.unique(events.starts, return_counts=True))
        numbering = self.number(events.ids, starts, counts)
        coords, steps = np.empty((len(events), self.id_modes + 1), np.int32), numbering.time_rows
        for mode, rows in enumerate(numbering.id_rows):
            coords[:, mode] = rows
        coords[:, -1] = steps if len(steps) == 1 else steps[np.searchsorted(starts, events.starts)]
        entries, times = self.merging.merge(coords, events.values, events.times)
        window = numbering.window(entries, times, partial(first_sources, coords, events.sources))
        return window._replace(coords=coords)

    def number(self, ids: Sequence[Ids], starts: list[int], counts: list[int]) -> Numbering:
        """Give rows to a window's ids, and to its ascending starts, which have so many events.

        New ids are numbered in the order of their text. An error changes nothing.
        """
        events, newest = sum(counts), self.newest
        if events > MAX_EVENTS_PER_WINDOW:
            raise InputError(f"a window holds at most {MAX_EVENTS_PER_WINDOW:,} events")
        if starts[0] <= newest and self.expired(np.array(starts)).any():
            raise InputError("an event's window is no longer retained")
        lookups = [mode.look_up(own) for mode, own in zip(self._modes, ids, strict=True)]
        for mode, lookup in zip(self._modes, lookups, strict=True):
            if mode.count + len(lookup.new) > MAX_IDS_PER_MODE:
                raise InputError(f"a mode holds at most {MAX_IDS_PER_MODE:,} ids")

        id_rows = list(map(IdRows.add, self._modes, ids, lookups))
        time_rows, change = self._time_rows.add(starts, counts)
        late = sum(counts[: bisect_right(starts, newest)]) if self.newest >= newest else 0
        new_ids = [lookup.new for lookup in lookups]
        return Numbering(id_rows, time_rows, new_ids, change.starts, events, late, change)
