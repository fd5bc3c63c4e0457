"""One source partition, as the aggregator knows it from the reports."""

from collections import deque

from tensortide.state.schema.pipeline import Position
from tensortide_services.protocol.reports import MicroBatch
from tensortide_services.protocol.watermark import TimeRules, Watermark

# While a partitioner or a broker was away, nobody was listening.
_LONGEST_LISTEN = 1.0
# Past this, a source that is held back for long does not pile up reports of silence.
_LONG_QUEUE = 100


class SourcePartition:
    """All but the queue describes what has been taken in. Times are on the aggregator's clock."""

    def __init__(self, rules: TimeRules, position: Position) -> None:
        self._rules = rules
        self.queue: deque[tuple[float, MicroBatch]] = deque()
        """What has been reported beyond `position`, with the time of its arrival."""
        self.queued_events = 0
        self.reported_all_read_at = 0.0
        self.is_replaying = True
        self.all_read_at = 0.0
        self.silence = 0.0
        """For how many seconds it has been seen to get no event."""
        self._move_to(position)

    def enqueue(self, micro_batch: MicroBatch, arrival: float) -> None:
        self.is_replaying = False
        self.reported_all_read_at = micro_batch.all_read_at or self.reported_all_read_at
        if len(self.queue) > _LONG_QUEUE and not (micro_batch.panes or self.queue[-1][1].panes):
            older = self.queue.pop()[1]
            micro_batch.rejected += older.rejected
            micro_batch.all_read_at = micro_batch.all_read_at or older.all_read_at
        self.queue.append((arrival, micro_batch))
        self.queued_events += sum(pane.events for pane in micro_batch.panes)

    def take(self) -> tuple[float, MicroBatch]:
        arrival, micro_batch = self.queue.popleft()
        self.queued_events -= sum(pane.events for pane in micro_batch.panes)
        if micro_batch.end and micro_batch.end != self.position:
            self._move_to(micro_batch.end)
        if micro_batch.panes:
            self.silence = 0.0
        elif micro_batch.all_read_at and self.all_read_at:
            self.silence += min(max(0, micro_batch.all_read_at - self.all_read_at), _LONGEST_LISTEN)
        self.all_read_at = micro_batch.all_read_at or self.all_read_at
        return arrival, micro_batch

    def was_all_read_after(self, moment: float) -> bool:
        return not self.queue and self.all_read_at >= moment

    def _move_to(self, position: Position) -> None:
        self.position = position
        self.watermark = Watermark(self._rules, position.watermark)
        self.window = self.watermark.window
