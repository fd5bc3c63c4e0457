"""Writing rejected events to the dead-letter topic."""

import logging
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from confluent_kafka import Message

from tensortide.ingest.events.decoder import Reject
from tensortide_services.kafka.offsets import held_offsets, read_range
from tensortide_services.kafka.topics import Topic, Topics
from tensortide_services.kafka.writer import Writer
from tensortide_services.protocol.chunks import MESSAGE_BYTES
from tensortide_services.runtime.lease import Lease
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service
from tensortide_services.runtime.throttle import Throttle

log = logging.getLogger(__name__)

_LETTERS_REMEMBERED = 100_000
_LONGEST_REASON = 1000


class DeadLetters:
    """A letter's key is PARTITION:OFFSET, or PARTITION:OFFSET:ROW for a row of an Arrow batch.

    A replay meets the rejects since the last commit again. It counts them, but leaves out the
    letters that it finds at the end of the topic.
    """

    def __init__(self, service: Service, topics: Topics, lease: Lease) -> None:
        self._service, self._topics, self._lease = service, topics, lease
        self._confirmations = Throttle(0.01)
        self._written = set(self._latest_letters())
        self._writer = Writer(service.config, service.tick, linger_ms=5)
        self._warnings: dict[tuple[str, str], Throttle] = defaultdict(lambda: Throttle(10))
        self.uncounted = 0

    def send(self, partition: int, reject: Reject, kind: str, events: int = 1) -> None:
        """`reject.source` is the offset."""
        # Unlike a commit, a letter from a partitioner that has been replaced is not refused.
        if self._confirmations.is_due():
            self._lease.confirm()
        self.uncounted += events
        self._service.metrics(Metric.DEAD_LETTERS_TOTAL, kind, reject.field).inc(events)
        self._warn(partition, reject, kind)
        place = {"partition": partition, "offset": reject.source, "row": reject.row}
        key = ":".join(str(part) for part in place.values() if part is not None).encode()
        value = reject.payload and reject.payload[:MESSAGE_BYTES]
        details = {
            "reason": reject.reason[:_LONGEST_REASON],
            "field": reject.field or None,
            **place,
            "events": events,
            "cut_from_bytes": None if value == reject.payload else len(reject.payload or b""),
        }
        headers = [
            (name, str(detail).encode(errors="backslashreplace"))
            for name, detail in details.items()
            if detail is not None
        ]
        if hash((key, value, *headers)) not in self._written:
            topic = self._topics.dead_letters
            self._writer.write(
                topic.name, partition % topic.partitions, value, key=key, headers=headers
            )

    def send_decoded(self, partition: int, sources: np.ndarray, reason: str, kind: str) -> None:
        """Reject events that had been accepted. Their bytes are read from the topic again."""
        offsets, counts = np.unique(sources, return_counts=True)
        left = dict(zip(offsets.tolist(), counts.tolist(), strict=True))
        stretch = range(min(left), max(left) + 1)
        for message in self._read(self._topics.events, partition, stretch):
            if (offset := message.offset() or 0) in left:
                reject = Reject(offset, "", reason, message.value())
                self.send(partition, reject, kind, left.pop(offset))
        # Compaction may have removed some meanwhile.
        for offset, events in left.items():
            self.send(partition, Reject(offset, "", reason, None), kind, events)

    def flush(self) -> int:
        """Wait until Kafka has every letter, and give the events rejected since the last call."""
        with self._service.expecting("a Kafka broker"):
            self._writer.flush()
        events, self.uncounted = self.uncounted, 0
        return events

    def close(self) -> None:
        self._writer.close()

    def _warn(self, partition: int, reject: Reject, kind: str) -> None:
        if self._warnings[kind, reject.field].is_due():
            fields = {"field": reject.field, "partition": partition, "offset": reject.source}
            topic = self._topics.dead_letters.name
            log.warning("sending events to %s: %s", topic, reject.reason, extra={"fields": fields})

    def _read(self, topic: Topic, partition: int, offsets: range) -> Iterator[Message]:
        service = self._service
        with service.expecting("a Kafka broker"):
            yield from read_range(service.config, topic, partition, offsets, service.tick)

    def _latest_letters(self) -> Iterator[int]:
        topic = self._topics.dead_letters
        for partition, held in enumerate(held_offsets(self._service.admin, topic)):
            for letter in self._read(topic, partition, held[-_LETTERS_REMEMBERED:]):
                yield hash((letter.key(), letter.value(), *(letter.headers() or ())))
