"""Telling an erased id's earlier events in the topics from its new ones, without keeping the id.

A tombstone has a digest of the id. It covers the messages that are stamped no later than the
erasure, or that come before the offsets at which the topics then ended, if those were known. It
also covers the copies of a file's events whose record went with the id.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter, itemgetter
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from tensortide.ingest.events.batch import Events
from tensortide.state import State
from tensortide.state.keys import ArrayKey
from tensortide.state.schema.erasure import ERASURES, HAS_NEW_TOMBSTONES, TOMBSTONES, TOPIC_ENDS
from tensortide.state.schema.events import WINDOWS, mode_names
from tensortide.state.schema.pipeline import FOREVER, NEVER

PARTS = (TOMBSTONES.part, TOPIC_ENDS.part)

Offsets = Mapping[tuple[str, int], int]
"""By topic id and partition, as offsets mean nothing in a topic that was made anew."""

_MODE, _DIGEST, _LAST_COPY, _LAST_STAMP, _ENDS = range(5)
"""A tombstone's last three are an event time, a message's timestamp and a number in TOPIC_ENDS."""
_NUMBER, _PARTITION, _OFFSET = range(3)
_NOT_KNOWN = 0
# A record then fits a Kafka message.
_IDS_PER_RECORD = 20_000


class Envelope(NamedTuple):
    """Of an event's message."""

    topic_id: str
    partition: int
    offset: int
    stamp: int


class ErasureRecord(msgspec.Struct):
    """What it takes to repeat an erasure on an earlier version of the model."""

    number: int
    mode: str
    digests: list[int]
    stamp: int
    ends: list[tuple[str, int, int]]
    """A topic id, a partition and an offset."""


class HashedIds:
    """A set of ids of which only the digests are known."""

    def __init__(self, digests: Iterable[int]) -> None:
        self._digests = set(digests)

    def __contains__(self, name: object) -> bool:
        return _digest(str(name)) in self._digests


def bury(state: State, mode: int, ids: Iterable[str], last_copy: int, ends: Offsets | None) -> None:
    """`last_copy` is the time of their latest event that was listed as a file's, or NEVER."""
    stamp, number = time.time_ns() // 10**6, _NOT_KNOWN
    if ends is not None:
        stamp, number = FOREVER, _add_ends(state, ends)
    _add_stones(state, [(mode, _digest(name), last_copy, stamp, number) for name in ids])


def records_after(
    state: State, number: int, places: Iterable[tuple[str, int]]
) -> Iterator[ErasureRecord]:
    """The later erasures that still have tombstones. `places` are the source partitions."""
    stones, ends = _rows(state, TOMBSTONES, _ENDS + 1), _rows(state, TOPIC_ENDS, _OFFSET + 1)
    by_digest, groups = {_partition_digest(*place): place for place in places}, defaultdict(list)
    for mode, digest, _, stamp, later in stones[stones[:, _ENDS] > number].tolist():
        groups[later, mode, stamp].append(digest)
    for (later, mode, stamp), digests in sorted(groups.items()):
        own = ends[ends[:, _NUMBER] == later].tolist()
        offsets = [(*by_digest[place], end) for _, place, end in own if place in by_digest]
        for start in range(0, len(digests), _IDS_PER_RECORD):
            piece = digests[start : start + _IDS_PER_RECORD]
            yield ErasureRecord(later, mode_names(state)[mode], piece, stamp, offsets)


def bury_again(
    state: State, records: list[ErasureRecord], erase: Callable[[int, HashedIds], int]
) -> None:
    """`erase` removes ids of a mode, and gives their `last_copy`."""
    stones = _rows(state, TOMBSTONES, _ENDS + 1)
    # A file's own erasures get their number only after it has been restored.
    done = set(
        map(tuple, stones[stones[:, _ENDS] == _NOT_KNOWN][:, [_DIGEST, _LAST_STAMP]].tolist())
    )
    for mode, name in enumerate(mode_names(state)[:-1]):
        own = [(d, r.stamp, r.number) for r in records if r.mode == name for d in r.digests]
        if own := [stone for stone in own if stone[:2] not in done]:
            last_copy = erase(mode, HashedIds(digest for digest, _, _ in own))
            _add_stones(state, [(mode, digest, last_copy, *rest) for digest, *rest in own])
    for record in sorted(records, key=attrgetter("number")):
        _add_ends(state, {(topic, n): end for topic, n, end in record.ends}, record.number)


def bound_by(state: State, ends: Callable[[], Offsets]) -> bool:
    """Give the topics' ends to the tombstones that have none. Returns whether there were any."""
    stones = TOMBSTONES.find(state)
    if stones is None or not (is_open := stones[:, _ENDS] == _NOT_KNOWN).any():
        return False
    stones = stones.copy()
    stones[is_open, _ENDS] = _add_ends(state, ends())
    TOMBSTONES.set(state, stones)
    return True


def drop_passed(state: State, needed: Callable[[], Offsets]) -> None:
    """Remove the tombstones that can cover nothing any more.

    No replay reads before the `needed` offsets. A copy of a file's event may come at any offset,
    and would be learnt for as long as its window is retained.
    """
    if (stones := TOMBSTONES.find(state)) is None:
        return
    ends = _rows(state, TOPIC_ENDS, _OFFSET + 1)
    offsets = {_partition_digest(*place): offset for place, offset in needed().items()}
    ahead = [number for number, place, end in ends.tolist() if offsets.get(place, end) < end]
    is_kept = np.isin(stones[:, _ENDS], [*ahead, _NOT_KNOWN])
    is_kept |= stones[:, _LAST_COPY] >= WINDOWS.get(state).data.min(initial=FOREVER)
    if not is_kept.any():
        TOMBSTONES.remove(state)
        TOPIC_ENDS.remove(state)
    elif not is_kept.all():
        TOMBSTONES.set(state, stones[is_kept])
        TOPIC_ENDS.set(state, ends[np.isin(ends[:, _NUMBER], stones[is_kept, _ENDS])])


class Tombstones:
    """Those of one version of a state."""

    def __init__(self, state: State) -> None:
        self._stones: dict[int, dict[int, list[list[int]]]] = {}
        stones = _rows(state, TOMBSTONES, _ENDS + 1)
        self.last_copy = int(stones[:, _LAST_COPY].max(initial=NEVER))
        """Later events are covered only if their messages come before `reach`."""
        self._is_open = bool((stones[:, _ENDS] == _NOT_KNOWN).any())
        for mode, digest, *rest in stones.tolist():
            self._stones.setdefault(mode, {}).setdefault(digest, []).append(rest)
        ends = _rows(state, TOPIC_ENDS, _OFFSET + 1).tolist()
        self._ends = {(number, place): offset for number, place, offset in ends}
        self._reaches = {
            place: offset for _, place, offset in sorted(ends, key=itemgetter(_OFFSET))
        }

    def __bool__(self) -> bool:
        return bool(self._stones)

    def reach(self, topic_id: str, partition: int) -> int:
        """An offset."""
        return (
            FOREVER
            if self._is_open
            else self._reaches.get(_partition_digest(topic_id, partition), 0)
        )

    def covered(self, events: Events, envelope: Callable[[int], Envelope]) -> np.ndarray:
        """A mask of the events. `envelope` takes an event's source."""
        found = np.zeros(len(events), bool)
        for mode, by_digest in self._stones.items():
            texts = events.ids[mode].texts()
            digests = ((name, _digest(name)) for name in texts.unique().to_list())
            stones = {name: by_digest[digest] for name, digest in digests if digest in by_digest}
            places = texts.is_in(pl.Series(list(stones), dtype=pl.String).implode()).arg_true()
            for place, name in zip(places.to_list(), texts[places].to_list(), strict=True):
                message, moment = envelope(events.sources.item(place)), events.times.item(place)
                found[place] |= any(
                    moment <= last_copy or self._came_before(message, stamp, number)
                    for last_copy, stamp, number in stones[name]
                )
        return found

    def _came_before(self, message: Envelope, stamp: int, number: int) -> bool:
        end = self._ends.get((number, _partition_digest(message.topic_id, message.partition)), 0)
        return message.stamp <= stamp and (number == _NOT_KNOWN or message.offset < end)


def _add_stones(state: State, added: list[tuple[int, ...]]) -> None:
    _append(state, TOMBSTONES, np.array(added, np.int64).reshape(-1, _ENDS + 1))
    HAS_NEW_TOMBSTONES.set(state, True)


def _add_ends(state: State, ends: Offsets, number: int | None = None) -> int:
    """Under the next number, unless it is given."""
    ERASURES.set(state, number := number or ERASURES.get(state, _NOT_KNOWN) + 1)
    added = [(number, _partition_digest(*place), offset) for place, offset in ends.items()]
    _append(state, TOPIC_ENDS, np.array(added, np.int64).reshape(-1, _OFFSET + 1))
    return number


def _rows(state: State, key: ArrayKey, columns: int) -> np.ndarray:
    stored = key.find(state)
    return np.empty((0, columns), np.int64) if stored is None else stored


def _append(state: State, key: ArrayKey, added: np.ndarray) -> None:
    key.set(state, np.concatenate([_rows(state, key, added.shape[1]), added]))


def _partition_digest(topic_id: str, partition: int) -> int:
    return _digest(f"{topic_id}:{partition}")


def _digest(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)
