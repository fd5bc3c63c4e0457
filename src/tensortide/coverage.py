"""Recording which events came from files and frames, so that their copies in a topic can be told.

The newest events are listed, so a copy of one is known for sure. A list of all would outgrow the
model, so the older ones leave only spans of time, within which a copy cannot be told from an event
that the file lacked.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from tensortide.ingest.events.batch import Events, concatenate
from tensortide.kernels.texts import stable_hashes
from tensortide.sharding.texts import coded_buffers
from tensortide.state import State
from tensortide.state.mode_parts import records_naming
from tensortide.state.schema.coverage import COVERED_SPANS, NEWEST_EVENTS
from tensortide.state.schema.events import calendar_of
from tensortide.state.schema.pipeline import NEVER

_FEWEST_LISTED, _MOST_LISTED = 50_000, 1_000_000
_ODD = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(events: Events) -> np.ndarray:
    """An int64 of each event's ids, time and value. They are stored, so must never change."""
    # A file may hold in single precision what the topic has as decimals.
    with np.errstate(over="ignore"):
        values = (events.values + 0.0).astype(np.float32).view(np.uint32)
    columns = [events.times.view(np.uint64), values]
    for offsets, data, codes in map(coded_buffers, events.ids):
        columns.append(stable_hashes(offsets, data).take(codes))
    mixed = np.zeros(len(events), np.uint64)
    for column in columns:
        mixed = (mixed ^ column) * _ODD
        mixed ^= mixed >> np.uint64(32)
    return mixed.view(np.int64)


class CoverageRecorder:
    """Is given whole windows, oldest first. Only the last few are ever hashed.

    `find` is `Indexer.find`.
    """

    def __init__(self, state: State, find: Callable[[Events], list[np.ndarray]]) -> None:
        self._state, self._find = state, find
        self._spans: list[tuple[int, int, int]] = []
        self._newest: deque[Events] = deque()
        self._held = 0

    def add(self, window: Events) -> None:
        self._newest.append(window)
        self._held += len(window)
        while self._held - len(self._newest[0]) >= _FEWEST_LISTED:
            old = self._newest.popleft()
            self._held -= len(old)
            self._spans.append((old.starts[0], old.times.min(), old.times.max()))

    def close(self) -> None:
        """Add the windows to the state's record."""
        if not self._newest:
            return
        state, events = self._state, concatenate(self._newest)
        listed = _rows(NEWEST_EVENTS.find(state), 2 + len(events.ids))
        times = np.concatenate([listed[:, 0], events.times])
        # Letting the list double first keeps many small frames cheap.
        is_kept = _newest(times) if len(times) > 2 * _FEWEST_LISTED else np.ones(len(times), bool)
        events = events[is_kept[len(listed) :]]
        added = np.column_stack([events.times, fingerprints(events), *self._find(events)])
        NEWEST_EVENTS.set(state, np.concatenate([listed[is_kept[: len(listed)]], added]))
        _add_spans(state, times[~is_kept], self._spans)
        of_expired = (added[:, 2:] < 0).any(axis=1)
        stop_listing(state, int(added[of_expired, 0].max(initial=NEVER)))


def last_listed(state: State, mode: int, rows: np.ndarray) -> int:
    """The time of these rows' latest event among the newest, or NEVER."""
    if (listed := NEWEST_EVENTS.find(state)) is None:
        return NEVER
    return int(listed[records_naming(state, NEWEST_EVENTS, mode, rows), 0].max(initial=NEVER))


def stop_listing(state: State, until: int) -> None:
    """Describe the events up to this time by spans, which say nothing of their ids."""
    if until > NEVER:
        listed = NEWEST_EVENTS.get(state)
        is_old = listed[:, 0] <= until
        NEWEST_EVENTS.set(state, listed[~is_old])
        _add_spans(state, listed[is_old, 0], [])


def _add_spans(state: State, times: np.ndarray, whole: list[tuple[int, int, int]]) -> None:
    if not (len(times) or whole):
        return
    times = np.sort(times)
    starts = calendar_of(state).starts(times)
    _, firsts, counts = np.unique(starts, return_index=True, return_counts=True)
    added = np.column_stack([starts[firsts], times[firsts], times[firsts + counts - 1]])
    spans = np.concatenate([_rows(COVERED_SPANS.find(state), 3), _rows(whole, 3), added])
    spans = spans[spans[:, 0].argsort()]
    starts, firsts = np.unique(spans[:, 0], return_index=True)
    ends = np.minimum.reduceat(spans[:, 1], firsts), np.maximum.reduceat(spans[:, 2], firsts)
    COVERED_SPANS.set(state, np.column_stack([starts, *ends]))


class Coverage:
    """What a state's record says of some events."""

    def __init__(self, state: State) -> None:
        self._spans = _rows(COVERED_SPANS.find(state), 3)
        newest = NEWEST_EVENTS.find(state)
        times, listed = _rows(None if newest is None else newest[:, :2], 2).T
        self._listed, self._counts = np.unique(listed, return_counts=True)
        ends = np.concatenate([times, self._spans[:, 2]])
        self.last_time = int(ends.max()) if len(ends) else None
        """That of the newest event on record."""

    def in_spans(self, events: Events) -> np.ndarray:
        _, firsts, lasts = self._spans.T
        return firsts.searchsorted(events.times, "right") > lasts.searchsorted(events.times)

    def among_newest(self, events: Events) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions of the events that equal a listed one, their fingerprints, and how many
        listed ones each equals."""
        found = fingerprints(events)
        places = self._listed.searchsorted(found)
        equal = np.flatnonzero(self._listed.searchsorted(found, "right") > places)
        return equal, found[equal], self._counts[places[equal]]


def _newest(times: np.ndarray) -> np.ndarray:
    """Events of one time are all listed, or none."""
    cut = np.partition(times, -_FEWEST_LISTED)[-_FEWEST_LISTED]
    return times >= cut if (times >= cut).sum() <= _MOST_LISTED else times > cut


def _rows(stored: np.ndarray | list | None, columns: int) -> np.ndarray:
    return np.asarray([] if stored is None else stored, np.int64).reshape(-1, columns)
