"""One source partition, as the aggregator knows it from the reports."""

from collections import deque

from tensortide.state.schema.pipeline import Position
from tensortide_services.protocol.reports import Stretch
from tensortide_services.protocol.watermark import TimeRules, Watermark

# While a partitioner or a broker was away, nobody was listening.
_LONGEST_LISTEN = 1.0
# Past this, a source that is held back for long does not pile up reports of silence.
_LONG_QUEUE = 100


class SourcePartition:
    """All but the queue describes what has been taken in. Times are on the aggregator's clock."""

    def __init__(self, rules: TimeRules, position: Position) -> None:
        self._rules = rules
        self.queue: deque[tuple[float, Stretch]] = deque()
        """What has been reported beyond `position`, with the time of its arrival."""
        self.queued_events = 0
        self.is_replaying = True
        self.all_read_at = 0.0
        self.silence = 0.0
        """For how many seconds it has been seen to get no event."""
        self._move_to(position)

    def enqueue(self, stretch: Stretch, arrival: float) -> None:
        self.is_replaying = False
        if len(self.queue) > _LONG_QUEUE and not (stretch.pieces or self.queue[-1][1].pieces):
            older = self.queue.pop()[1]
            stretch.rejected += older.rejected
            stretch.all_read_at = stretch.all_read_at or older.all_read_at
        self.queue.append((arrival, stretch))
        self.queued_events += sum(piece.events for piece in stretch.pieces)

    def take(self) -> tuple[float, Stretch]:
        arrival, stretch = self.queue.popleft()
        self.queued_events -= sum(piece.events for piece in stretch.pieces)
        if stretch.end and stretch.end != self.position:
            self._move_to(stretch.end)
        if stretch.pieces:
            self.silence = 0.0
        elif stretch.all_read_at and self.all_read_at:
            self.silence += min(max(0, stretch.all_read_at - self.all_read_at), _LONGEST_LISTEN)
        self.all_read_at = stretch.all_read_at or self.all_read_at
        return arrival, stretch

    def was_all_read_after(self, moment: float) -> bool:
        return not self.queue and self.all_read_at >= moment

    def _move_to(self, position: Position) -> None:
        self.position = position
        self.watermark = Watermark(self._rules, position.watermark)
        self.window = self.watermark.window
