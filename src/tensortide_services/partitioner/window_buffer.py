"""Deciding which events are learnt together. Needs no broker and no clock.

A batch is named after a window. An event belongs to the batch of its own window or, if earlier
messages of its partition had passed that window, to the oldest one that they still held open. So
the reading order cannot change the model. A replay may judge lateness by another setting or clock,
so it goes by offsets to tell which events were applied.
"""

import heapq
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensortide.ingest.events.batch import Events
from tensortide.state.schema.pipeline import NEVER, Cursor
from tensortide_services.partitioner.buffered_events import BufferedEvents

FOREVER = 2**63 - 1


def as_selection(positions: np.ndarray) -> np.ndarray | slice:
    """Ascending positions, as a slice if they have no gaps, which saves copying the events."""
    first, stop = positions[0], positions[-1] + 1
    return slice(first, stop) if stop - first == len(positions) else positions


class ClosedBatch(NamedTuple):
    name: int
    parts: list[tuple[int, Events]]
    """By partition. The events' sources are offsets."""


@dataclass
class _Partition:
    start: Cursor
    read: int
    open: int
    cut: int
    buffered: OrderedDict[int, BufferedEvents] = field(default_factory=OrderedDict)
    """By batch, in the order of their offsets."""

    def cursor(self) -> Cursor:
        if first := next(iter(self.buffered.values()), None):
            return Cursor(first.offset, self.read, first.open, self.cut)
        return Cursor(self.read, self.read, self.open, self.cut)


class WindowBuffer:
    """Goes on from a checkpoint, and has to be given each partition from its `replay` on."""

    def __init__(self, cursors: list[Cursor], closed: int) -> None:
        self.closed = self._closed_at_start = closed
        self.waiting_events = 0
        self.found_again = 0
        """How many of the events that were waiting at the checkpoint it has been given."""
        self._partitions = [_Partition(c, c.replay, c.open, c.cut) for c in cursors]
        self._names: list[int] = []

    @property
    def waiting_batches(self) -> int:
        return len(self._names)

    @property
    def oldest(self) -> int:
        """The name of the oldest waiting batch."""
        return self._names[0] if self._names else FOREVER

    @property
    def is_replaying(self) -> bool:
        """Until it has read all that it had before, no batch closes and no cursor is valid."""
        return any(partition.read < partition.start.read for partition in self._partitions)

    def is_new(self, partition: int, offset: int) -> bool:
        return offset >= self._partitions[partition].start.read

    def add(self, partition: int, events: Events, passed: np.ndarray) -> None:
        """Take events in their order. Each shows that windows before its `passed` are over."""
        if not len(events):
            return
        state = self._partitions[partition]
        firsts = np.flatnonzero(np.diff(events.sources, prepend=-1))
        reached = np.maximum.accumulate(np.append(state.open, np.maximum.reduceat(passed, firsts)))
        state.open = int(reached[-1])
        opens = reached[:-1].repeat(np.diff(firsts, append=len(events)))
        is_before_cut = events.sources < state.start.cut
        applied = is_before_cut & (events.starts <= self._closed_at_start)
        names = np.where(is_before_cut, self.closed, np.maximum(opens, self.closed))
        names = np.maximum(events.starts, names)

        order = np.flatnonzero(~applied)
        if not len(order):
            return
        order = order[names[order].argsort(kind="stable")]
        edges = np.flatnonzero(np.diff(names[order])) + 1
        groups = [order[first:stop] for first, stop in pairwise([0, *edges, len(order)])]
        for group in sorted(groups, key=lambda group: group[0]):
            name, offset = int(names[group[0]]), int(events.sources[group[0]])
            if name not in state.buffered:
                if not any(name in other.buffered for other in self._partitions):
                    heapq.heappush(self._names, name)
                state.buffered[name] = BufferedEvents(offset, int(opens[group[0]]))
            state.buffered[name].add(events[as_selection(group)])
        self.waiting_events += len(order)
        self.found_again += int((~applied)[: events.sources.searchsorted(state.start.read)].sum())

    def advance(self, partition: int, read: int) -> None:
        """Everything before this offset has been added or rejected."""
        state = self._partitions[partition]
        state.read = max(state.read, read)

    def watermark(self, ignoring: Collection[int] = ()) -> int:
        """Batches with an earlier name are complete."""
        if self.is_replaying:
            return NEVER
        opens = [p.open for number, p in enumerate(self._partitions) if number not in ignoring]
        return min(opens, default=FOREVER)

    def ahead(self) -> set[int]:
        """The partitions that the oldest batch is not waiting for."""
        return {
            number
            for number, partition in enumerate(self._partitions)
            if partition.open > self.oldest and partition.read >= partition.start.read
        }

    def close_oldest(self) -> ClosedBatch:
        self.closed = heapq.heappop(self._names)
        parts: list[tuple[int, Events]] = []
        for number, partition in enumerate(self._partitions):
            if waiting := partition.buffered.pop(self.closed, None):
                parts += [(number, events) for events in waiting.pieces]
                partition.cut = max(partition.cut, int(waiting.pieces[-1].sources[-1]) + 1)
        self.waiting_events -= sum(len(events) for _, events in parts)
        return ClosedBatch(self.closed, parts)

    def cursors(self) -> list[Cursor]:
        return [partition.cursor() for partition in self._partitions]
