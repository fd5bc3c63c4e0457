"""When a batch closes: by event time, on idleness, or because too much is waiting."""

import time
from collections.abc import Iterator

from confluent_kafka import KafkaException

from tensortide.core.calendar import SECOND
from tensortide_services.kafka.offsets import end_offsets
from tensortide_services.kafka.topics import Topic
from tensortide_services.partitioner.idleness import Idleness
from tensortide_services.partitioner.reader import Reader
from tensortide_services.partitioner.window_buffer import FOREVER, ClosedBatch, WindowBuffer
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service

# With more than this waiting, partitions that are ahead of the others are not read.
_BACKLOG_EVENTS, _BACKLOG_BATCHES = 1_000_000, 10_000


class Trigger:
    def __init__(
        self, service: Service, topic: Topic, buffer: WindowBuffer, reader: Reader
    ) -> None:
        self._service, self._topic, self._buffer, self._reader = service, topic, buffer, reader
        self._pipeline, self._calendar = service.config.pipeline, service.config.events.calendar()
        self._idleness = Idleness(topic.partitions, self._pipeline.idle_seconds)
        self._last_read = time.monotonic()

    def closed_batches(self, is_model_behind: bool) -> Iterator[ClosedBatch]:
        """Those that are due, each closed when asked for. If there are none, reads on instead."""
        watermark = self._watermark()
        if not self._is_due(watermark):
            self._read(is_model_behind)
        while self._is_due(watermark):
            yield self._buffer.close_oldest()

    def report_lag(self) -> None:
        metrics = self._service.metrics
        metrics(Metric.OPEN_EVENTS).set(self._buffer.waiting_events)
        if ends := self._end_offsets():
            metrics(Metric.LAG_MESSAGES).set(max(0, sum(ends) - sum(self._reader.positions)))

    def _is_due(self, watermark: int) -> bool:
        buffer = self._buffer
        is_full = buffer.waiting_events >= self._pipeline.max_open_events
        return buffer.oldest < watermark or (is_full and not buffer.is_replaying)

    def _read(self, is_model_behind: bool) -> None:
        buffer = self._buffer
        most = min(_BACKLOG_EVENTS, self._pipeline.max_open_events // 2)
        is_backlogged = buffer.waiting_events > most or buffer.waiting_batches > _BACKLOG_BATCHES
        paused = buffer.ahead() if is_backlogged else set()
        active = self._reader.read(0.005 if is_model_behind else 0.05, paused)
        # While the model is behind, senders under flow control are idle because of us.
        if not is_model_behind:
            self._idleness.advance(time.monotonic() - self._last_read)
        self._last_read = time.monotonic()
        for partition in active | paused:
            self._idleness.mark_active(partition)

    def _watermark(self) -> int:
        """Idle partitions are left out, once their brokers confirm that all has been read."""
        buffer, idle = self._buffer, self._idleness.partitions
        strict = buffer.watermark()
        would_help = strict <= buffer.oldest < self._watermark_without(idle)
        if not would_help or (ends := self._end_offsets()) is None:
            return strict
        return self._watermark_without({p for p in idle if self._reader.positions[p] >= ends[p]})

    def _watermark_without(self, partitions: set[int]) -> int:
        watermark = self._buffer.watermark(partitions)
        if watermark < FOREVER or self._calendar.counts_steps:
            return watermark
        now = int(time.time() * SECOND)
        # Closing a window that has not begun would make every event late until it does.
        if self._pipeline.idle_timeout:
            return self._calendar.end(now)
        return self._calendar.start(now - self._reader.lateness)

    def _end_offsets(self) -> list[int] | None:
        try:
            ends = end_offsets(self._service.admin, self._topic)
        except KafkaException as error:
            self._service.health.wait_for("the events topic", error.args[0].str())
            # The senders' events may be waiting for the broker too.
            self._idleness.mark_all_active()
            return None
        self._service.health.found("the events topic")
        return ends
