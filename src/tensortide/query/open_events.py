"""A reader's copy of the events that its version of the model has not learnt."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np

from tensortide.anomalies.reading import Anomaly
from tensortide.core.id_spelling import respell
from tensortide.core.positions import in_ranges
from tensortide.state import State
from tensortide.state.schema.events import EVENTS
from tensortide.state.schema.pipeline import CHECKPOINT, WAITING, Checkpoint, Cursor
from tensortide.state.waiting import settled_count, unsettled
from tensortide.store.connection import Connection
from tensortide.store.open_log import (
    MOST_BYTES,
    LogBlock,
    LogPlace,
    read_open_log,
    record_type,
)

OPEN_PARTS = (WAITING.part,)
"""What following the log reads of a model."""
MOST_OF_ONE_ID = 10_000
"""Of an id's open events, so many of the latest count."""

_SEGMENT_BYTES = 2**22
# A segment is joined to the one before once that is at most so many times its size.
_JOINING_RATIO = 8
_PLACE_BITS = 31

Uptake = dict[str, tuple[int, float]]
"""By item, from the most taken: its number of users, and what their cells count together."""

decode_alerts = msgspec.json.Decoder(list[Anomaly]).decode


def keys_of(ids: Iterable[str]) -> np.ndarray:
    return np.array([crc32(id.encode(errors="surrogatepass")) for id in ids], np.int64)


class Segment:
    """Consecutive events. It never changes."""

    def __init__(self, records: np.ndarray, ids: bytes) -> None:
        self.records, self.ids = records, ids
        self.size, self._modes = records.nbytes + len(ids), records["keys"].shape[1]
        self._indexes: dict[int, np.ndarray] = {}
        self._frequent: dict[int, np.ndarray] = {}
        self.unknown: dict[tuple[int, int], tuple[object, Uptake]] = {}
        """Kept here by `open_items`, for as long as the segment lasts."""

    @classmethod
    def joining(cls, parts: Sequence["Segment"]) -> "Segment":
        # numpy copies records field by field, and bytes at once.
        records = np.frombuffer(
            b"".join(part.records.data for part in parts), parts[0].records.dtype
        )
        return cls(records, b"".join(part.ids for part in parts))

    @cached_property
    def bounds(self) -> np.ndarray:
        """Where in `ids` each event's ids begin, mode after mode, and where the last ends."""
        return np.append(np.int32(0), self.records["lengths"].cumsum(dtype=np.int32))

    def select(self, mask: np.ndarray) -> "Segment":
        if mask.all():
            return self
        is_kept = mask.repeat(np.diff(self.bounds[:: self._modes]))
        ids = np.frombuffer(self.ids, np.uint8)[is_kept].tobytes()
        return Segment(self.records.compress(mask), ids)

    def names(self, mode: int, places: np.ndarray) -> list[str]:
        at, ids = places * self._modes + mode, self.ids
        spans = zip(self.bounds[at].tolist(), self.bounds[at + 1].tolist(), strict=True)
        return [ids[start:stop].decode() for start, stop in spans]

    def index(self, mode: int) -> np.ndarray:
        """Each event's key and place as one number, sorted."""
        if mode not in self._indexes:
            keys = self.records["keys"][:, mode].astype(np.int64)
            self._indexes[mode] = np.sort(keys << _PLACE_BITS | np.arange(len(keys)))
        return self._indexes[mode]

    def spans(self, mode: int, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each key's events end in the index, and how many they are."""
        index, first = self.index(mode), keys << _PLACE_BITS
        stops = index.searchsorted(first | 2**_PLACE_BITS - 1)
        return stops, stops - index.searchsorted(first)

    def frequent(self, mode: int) -> np.ndarray:
        """The keys, from the one with the most events."""
        if mode not in self._frequent:
            keys, counts = np.unique(self.records["keys"][:, mode], return_counts=True)
            self._frequent[mode] = keys[np.argsort(-counts, kind="stable")]
        return self._frequent[mode]


class Matches(NamedTuple):
    """Events of one segment, and for each the place of its key among those looked for."""

    segment: Segment
    owners: np.ndarray
    places: np.ndarray


class OpenEvent(NamedTuple):
    owner: int
    """The place of its id among those looked for."""
    start: int
    ids: tuple[str, ...]
    value: float


class OpenEvents:
    """Oldest first. It never changes, so threads may share it."""

    def __init__(self, segments: Sequence[Segment] = ()) -> None:
        self.segments = tuple(segments)

    def __len__(self) -> int:
        return sum(len(segment.records) for segment in self.segments)

    def match(self, mode: int, keys: np.ndarray, most: int) -> list[Matches]:
        """The latest `most` events of each key. Two ids may share a key."""
        found, left = [], np.full(len(keys), most)
        for segment in reversed(self.segments):
            stops, counts = segment.spans(mode, keys)
            if (counts := np.minimum(counts, left)).any():
                places = segment.index(mode)[in_ranges(stops, counts)] & 2**_PLACE_BITS - 1
                found.append(Matches(segment, np.arange(len(keys)).repeat(counts), places))
                left -= counts
        return found[::-1]

    def counts(self, mode: int, keys: np.ndarray) -> np.ndarray:
        each = (segment.spans(mode, keys)[1] for segment in self.segments)
        return sum(each, np.zeros(len(keys), np.int64))

    def of_ids(self, mode: int, ids: Sequence[str]) -> list[OpenEvent]:
        """Each id's come oldest first."""
        if not self.segments:
            return []
        ids, found = list(map(respell, ids)), []
        for segment, owners, places in self.match(mode, keys_of(ids), MOST_OF_ONE_ID):
            records = segment.records.take(places)
            names = [segment.names(n, places) for n in range(records["keys"].shape[1])]
            starts, values = records["start"].tolist(), records["value"].tolist()
            events = map(OpenEvent, owners.tolist(), starts, zip(*names, strict=True), values)
            found += [event for event in events if event.ids[mode] == ids[event.owner]]
        return found


class OpenLogFollower:
    """Call `fetch`, then bring the model up to date, then call `settle`. In that order, whatever
    has been trimmed from the log is in the model.

    With `enough`, it follows only about so many bytes of the latest records.
    """

    def __init__(self, connection: Connection, enough: int = 0) -> None:
        self._connection, self._enough = connection, enough
        self.place, self._events = LogPlace(), OpenEvents()
        self.alerts: list[Anomaly] = []
        self._fetched: list[LogBlock] = []
        self._settled = 0
        self._cursors: list[Cursor] = []

    def fetch(self) -> str:
        """Returns the stamp of the model in Redis."""
        news = read_open_log(self._connection, self.place, self._enough)
        self.place, goes_on, blocks, alerts, stamp = news
        self.alerts = decode_alerts(alerts)
        if not goes_on:
            self._events, self._fetched = OpenEvents(), []
        self._fetched += blocks
        return stamp

    def settle(self, state: State) -> OpenEvents:
        """The events that this version has not learnt; the same object while nothing changes."""
        settled, cursors = settled_count(state), CHECKPOINT.get(state, Checkpoint("")).cursors
        if settled < self._settled or not all(map(_follows, cursors, self._cursors)):
            # Events that were left out as learnt may now be open.
            self.place = LogPlace()
            self.fetch()
        segments, config = list(self._events.segments), EVENTS.get(state, None)
        if settled != self._settled:
            segments = [part for each in segments if (part := _open_part(each, state))]
        kind = record_type(len(config.modes)) if config else None
        for new in _grouped([block for block in self._fetched if block.records.dtype == kind]):
            if part := _open_part(new, state):
                _append(segments, part)
        while self._enough and sum(each.records.nbytes for each in segments[1:]) >= self._enough:
            del segments[0]
        self._fetched, self._settled, self._cursors = [], settled, cursors
        if tuple(segments) != self._events.segments:
            self._events = OpenEvents(segments)
        return self._events


def _follows(cursor: Cursor, earlier: Cursor) -> bool:
    return cursor.topic_id == earlier.topic_id and cursor.position.offset >= earlier.position.offset


def _grouped(blocks: list[LogBlock]) -> list[Segment]:
    parts = [Segment(block.records, block.ids) for block in blocks]
    groups = np.cumsum([part.size for part in parts]) // _SEGMENT_BYTES
    firsts = np.flatnonzero(np.diff(groups, prepend=-1)).tolist()
    stops = [*firsts[1:], len(parts)]
    return [Segment.joining(parts[a:b]) for a, b in zip(firsts, stops, strict=False)]


def _open_part(segment: Segment, state: State) -> Segment | None:
    records = segment.records
    mask = unsettled(state, records["source"], records["offset"], records["start"])
    return segment.select(mask) if mask.any() else None


def _append(segments: list[Segment], new: Segment) -> None:
    """They stay few, each event is copied only a few times, and they hold what the log can."""
    while segments and segments[-1].size <= _JOINING_RATIO * new.size:
        if segments[-1].size + new.size > _SEGMENT_BYTES:
            break
        new = Segment.joining([segments.pop(), new])
    segments.append(new)
    while sum(segment.size for segment in segments[1:]) > MOST_BYTES:
        del segments[0]
