"""When a batch closes: by event time, after a silence, or because too much is waiting."""

import time
from collections.abc import Iterator

from confluent_kafka import KafkaException

from tensortide.core.calendar import SECOND
from tensortide_services.kafka.offsets import end_offsets
from tensortide_services.kafka.topics import Topic
from tensortide_services.partitioner.cutter import FOREVER, Batch, Cutter
from tensortide_services.partitioner.reader import Reader
from tensortide_services.partitioner.silence import Silence
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service

# With more than this waiting, partitions that are ahead of the others are not read.
_CROWDED_EVENTS, _CROWDED_BATCHES = 1_000_000, 10_000


class Timekeeper:
    def __init__(self, service: Service, topic: Topic, cutter: Cutter, reader: Reader) -> None:
        self._service, self._topic, self._cutter, self._reader = service, topic, cutter, reader
        self._pipeline, self._calendar = service.config.pipeline, service.config.events.calendar()
        self._silence = Silence(topic.partitions, self._pipeline.idle_seconds)
        self._last_read = time.monotonic()

    def closed_batches(self, is_model_behind: bool) -> Iterator[Batch]:
        """Those that are due, each cut as it is asked for. If there are none, reads on instead."""
        watermark = self._watermark()
        if not self._is_due(watermark):
            self._read(is_model_behind)
        while self._is_due(watermark):
            yield self._cutter.cut()

    def survey(self) -> None:
        metrics = self._service.metrics
        metrics(Metric.OPEN_EVENTS).set(self._cutter.waiting_events)
        if ends := self._end_offsets():
            metrics(Metric.LAG_MESSAGES).set(max(0, sum(ends) - sum(self._reader.positions)))

    def _is_due(self, watermark: int) -> bool:
        cutter = self._cutter
        is_full = cutter.waiting_events >= self._pipeline.max_open_events
        return cutter.oldest < watermark or (is_full and not cutter.is_replaying)

    def _read(self, is_model_behind: bool) -> None:
        cutter = self._cutter
        most = min(_CROWDED_EVENTS, self._pipeline.max_open_events // 2)
        is_crowded = cutter.waiting_events > most or cutter.waiting_batches > _CROWDED_BATCHES
        paused = cutter.ahead() if is_crowded else set()
        heard = self._reader.read(0.005 if is_model_behind else 0.05, paused)
        # While the model is behind, senders under flow control are silent because of us.
        if not is_model_behind:
            self._silence.grow(time.monotonic() - self._last_read)
        self._last_read = time.monotonic()
        for partition in heard | paused:
            self._silence.end(partition)

    def _watermark(self) -> int:
        """Silent partitions are left out, once their brokers confirm that all has been read."""
        cutter, silent = self._cutter, self._silence.partitions
        strict = cutter.watermark()
        would_help = strict <= cutter.oldest < self._watermark_without(silent)
        if not would_help or (ends := self._end_offsets()) is None:
            return strict
        return self._watermark_without({p for p in silent if self._reader.positions[p] >= ends[p]})

    def _watermark_without(self, partitions: set[int]) -> int:
        watermark = self._cutter.watermark(partitions)
        if watermark < FOREVER or self._calendar.counts_steps:
            return watermark
        now = int(time.time() * SECOND)
        # Closing a window that has not begun would make every event late until it does.
        if self._pipeline.idle_timeout:
            return self._calendar.end(now)
        return self._calendar.start(now - self._reader.lateness)

    def _end_offsets(self) -> list[int] | None:
        try:
            ends = end_offsets(self._service, self._topic)
        except KafkaException as error:
            self._service.health.wait_for("the events topic", error.args[0].str())
            # What senders have to say may be waiting for the broker too.
            self._silence.end_all()
            return None
        self._service.health.found("the events topic")
        return ends
