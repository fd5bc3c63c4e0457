"""Cutting one partition's events into micro-batches and panes. Needs no broker and no clock."""

from collections import deque
from collections.abc import Callable
from itertools import count
from secrets import randbits, token_hex

import numpy as np

from tensortide.ingest.events.batch import Events
from tensortide.state.schema.pipeline import Cursor, Position
from tensortide.state.waiting import covered
from tensortide_services.protocol.ranges import Range, spans
from tensortide_services.protocol.reports import MicroBatch, Pane, Report
from tensortide_services.protocol.watermark import TimeRules, Watermark

Identify = Callable[[int], tuple[int, int, int]]
"""From a message's offset, its `Position.last_message`."""
Forward = Callable[[Pane, Events], None]

_MOST_MICRO_BATCHES_AHEAD = 1000


class Splitter:
    """Has to be given the partition from `offset` on, which jumps over what needs no replay.

    `dead` gives, by window, the offsets of events that are dead letters already.
    """

    def __init__(
        self,
        source: int,
        cursor: Cursor,
        waiting: list[Range],
        dead: dict[int, list[int]],
        rules: TimeRules,
        forward: Forward,
    ) -> None:
        self.source, self.cursor = source, cursor
        self._waiting, self._dead, self._forward = waiting, dead, forward
        self._position = start = cursor.position
        self._watermark = Watermark(rules, start.watermark)
        again = start.last_message[0] if start.last_message else start.offset
        needed = [(again, again), (start.offset, start.offset)]
        self._spans = deque(spans([*needed, *((each.first, each.last) for each in waiting)]))
        self.offset = self._spans[0].start
        self._is_replaying = True
        self._reader, self._reports, self._pane_ids = token_hex(8), count(), count(randbits(62))
        self._micro_batches: list[MicroBatch] = []
        self._ahead: deque[tuple[int, int]] = deque()
        self._events_ahead = 0
        self.advance(self.offset)

    @property
    def window(self) -> int:
        """The start of the oldest window that the partition has not passed."""
        return self._watermark.window

    def is_new(self, offset: int) -> bool:
        """Whether a reject here is still to be counted."""
        return offset >= self.cursor.position.offset

    def add(
        self, events: Events, times: np.ndarray, rejected: np.ndarray, stop: int, identify: Identify
    ) -> None:
        """Take the messages up to offset `stop`. The events' sources are offsets, the watermark
        follows `times`, and `rejected` has the offset of each new reject, in ascending order."""
        offsets = events.sources
        if first := int(offsets.searchsorted(self.cursor.position.offset)):
            is_waiting = covered(self._waiting, offsets[:first], events.starts[:first])
            self._micro_batches.append(
                MicroBatch(self._panes(events[is_waiting.nonzero()[0]]), None)
            )
        while self._position.offset < stop:
            last = first + self._watermark.follow(times[first:], offsets[first:])
            end = offsets.item(last - 1) + 1 if last > first else stop
            panes = self._panes(events[first:last])
            counted = int(rejected.searchsorted(end) - rejected.searchsorted(self._position.offset))
            self._end_micro_batch(
                panes, Position(end, identify(end - 1), self._watermark.state), counted
            )
            first = last
        self.advance(stop)

    def advance(self, offset: int) -> None:
        """The partition holds no further message before this offset."""
        self.offset, position = max(self.offset, offset), self._position
        while len(self._spans) > 1 and self.offset >= self._spans[0].stop:
            self._spans.popleft()
            self.offset = max(self.offset, self._spans[0].start)
        if self.offset >= position.offset + (not self._is_replaying):
            self._end_micro_batch(
                [], Position(self.offset, position.last_message, position.watermark)
            )

    def confirm_all_read(self, clock: float) -> None:
        self._micro_batches.append(MicroBatch([], self._position, all_read_at=clock))

    def report(self) -> Report | None:
        """What has happened since the last one."""
        micro_batches, self._micro_batches = self._micro_batches, []
        return (
            Report(self.source, self._reader, next(self._reports), micro_batches)
            if micro_batches
            else None
        )

    def has_room(self, taken_in: int, most_events: int) -> bool:
        """Whether it is near enough to the offset up to which the aggregator has taken events."""
        while self._ahead and self._ahead[0][0] <= taken_in:
            self._events_ahead -= self._ahead.popleft()[1]
        return len(self._ahead) < _MOST_MICRO_BATCHES_AHEAD and self._events_ahead <= most_events

    def _end_micro_batch(self, panes: list[Pane], end: Position, rejected: int = 0) -> None:
        self._position, self._is_replaying = end, False
        self._micro_batches.append(MicroBatch(panes, end, rejected))
        if events := sum(pane.events for pane in panes):
            self._ahead.append((end.offset, events))
            self._events_ahead += events

    def _panes(self, events: Events) -> list[Pane]:
        panes = []
        for start, part in events.by_window():
            first, last, size = part.sources.item(0), part.sources.item(-1), len(part)
            alive = part[~np.isin(part.sources, self._dead[start])] if start in self._dead else part
            pane = Pane(next(self._pane_ids), start, first, last, len(alive), size - len(alive))
            if len(alive):
                self._forward(pane, alive)
            panes.append(pane)
        return panes
