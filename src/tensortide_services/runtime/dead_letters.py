"""Writing rejected events to the dead-letter topic."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import Message

from tensortide.ingest.events.decoder import Reject
from tensortide.state.schema.pipeline import Cursor
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.offsets import EXACT_READING, held_offsets, read_range
from tensortide_services.kafka.topics import Topic
from tensortide_services.kafka.writer import Writer
from tensortide_services.protocol.chunks import MESSAGE_BYTES
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service
from tensortide_services.runtime.throttle import Throttle

log = logging.getLogger(__name__)

_LETTERS_REMEMBERED = 100_000
_LONGEST_REASON = 1000


class DeadLetters:
    """A replay meets the rejects since the last commit again, and leaves out the letters that
    `recall` has found at the end of the topic.

    A letter that names a window was decided by the state of the model, which a replay may not
    reach again. The letter then decides: its events stay dead.
    """

    def __init__(self, service: Service, topic: Topic) -> None:
        self._service, self._topic = service, topic
        self._writer = Writer(service.config, service.tick, linger_ms=5)
        self._warnings: dict[tuple[str, str], Throttle] = defaultdict(lambda: Throttle(10))
        self._recalled: list[range] = []
        self._written: set[int] = set()
        self._dead: dict[tuple[str, int], dict[int, list[int]]] = {}

    def recall(self) -> None:
        self.flush()
        held = held_offsets(self._service.admin, self._topic.name, self._topic.partitions)
        if held == self._recalled:
            return
        self._written, self._dead = set(), {}
        for letter in self._latest_letters(held) if any(held) else ():
            headers: Any = letter.headers() or ()
            self._written.add(hash((letter.key(), letter.value(), *headers)))
            if "window" in (about := dict(headers)) and "topic_id" in about:
                dead = self._dead.setdefault(
                    (about["topic_id"].decode(), int(about["partition"])), {}
                )
                dead.setdefault(int(about["window"]), []).append(int(about["offset"]))
        self._recalled = held

    def dead_offsets(self, source: Cursor) -> dict[int, list[int]]:
        """By window start, the messages whose events of that window have a letter."""
        return self._dead.get((source.topic_id, source.partition), {})

    def send(
        self, source: Cursor, reject: Reject, kind: str, events: int = 1, window: int | None = None
    ) -> None:
        """`reject.source` is the offset."""
        self._service.metrics(Metric.DEAD_LETTERS_TOTAL, kind, reject.field).inc(events)
        self._warn(source, reject, kind)
        place = {"partition": source.partition, "offset": reject.source, "row": reject.row}
        topic = [source.topic] if len(self._service.config.source_topics) > 1 else []
        key = ":".join(str(part) for part in (*topic, *place.values()) if part is not None).encode()
        value = reject.payload and reject.payload[:MESSAGE_BYTES]
        details = {
            "reason": reject.reason[:_LONGEST_REASON],
            "field": reject.field or None,
            "topic": source.topic,
            "topic_id": source.topic_id,
            **place,
            "events": events,
            "window": window,
            "cut_from_bytes": None if value == reject.payload else len(reject.payload or b""),
        }
        headers = [
            (name, str(detail).encode(errors="backslashreplace"))
            for name, detail in details.items()
            if detail is not None
        ]
        if hash((key, value, *headers)) not in self._written:
            partition = source.partition % self._topic.partitions
            self._writer.write(self._topic.name, partition, value, key=key, headers=headers)

    def flush(self) -> None:
        """Wait until Kafka has every letter."""
        with self._service.expecting("a Kafka broker"):
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _warn(self, source: Cursor, reject: Reject, kind: str) -> None:
        if self._warnings[kind, reject.field].is_due():
            place = {"topic": source.topic, "partition": source.partition, "offset": reject.source}
            extra = {"fields": {"field": reject.field, **place}}
            log.warning("sending events to %s: %s", self._topic.name, reject.reason, extra=extra)

    def _latest_letters(self, held: list[range]) -> Iterator[Message]:
        service = self._service
        consumer = new_consumer(service.config, "reader", EXACT_READING)
        with closing(consumer), service.expecting("a Kafka broker"):
            for partition, offsets in enumerate(held):
                latest = offsets[-_LETTERS_REMEMBERED:]
                for some in read_range(consumer, self._topic.name, partition, latest, service.tick):
                    yield from some
