"""Reading the events topic into the buffer and the dead letters."""

import time
from collections import Counter
from dataclasses import replace
from itertools import filterfalse
from operator import itemgetter

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from tensortide.core.calendar import DAY, SECOND
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.decoder import Decoded, Decoder, Reject
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.offsets import EXACT_READING, is_end
from tensortide_services.kafka.schema_registry import RegistryUnavailableError, translator
from tensortide_services.kafka.topics import Topic
from tensortide_services.partitioner.dead_letters import DeadLetters
from tensortide_services.partitioner.window_buffer import WindowBuffer, as_selection
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.overlap import Overlap
from tensortide_services.runtime.service import Restart, Service
from tensortide_services.runtime.throttle import Throttle

_MESSAGES_PER_READ = 20_000
_GATHERING_SECONDS = 0.02
_FAR_FUTURE = DAY


class Reader:
    def __init__(
        self,
        service: Service,
        topic: Topic,
        buffer: WindowBuffer,
        dead_letters: DeadLetters,
        overlap: Overlap,
    ) -> None:
        config = service.config
        self._service, self._topic, self._buffer, self._dead_letters = (
            service,
            topic,
            buffer,
            dead_letters,
        )
        self._decoder = Decoder(config, translator(config))
        self._overlap = overlap
        self._calendar = self._decoder.calendar
        unit = 1 if self._calendar.counts_steps else SECOND
        self.lateness = int(config.pipeline.lateness * unit)
        self.positions = [cursor.replay for cursor in buffer.cursors()]
        self._consumer = new_consumer(config, "partitioner", EXACT_READING)
        self._assigned: set[int] = set()
        self._left_over: list[Message] = []
        self._committed: list[int] = []
        self._recommits = Throttle(2.0)

    def read(self, seconds: float, paused: set[int]) -> set[int]:
        """Take what has arrived, and return the partitions that gave an event."""
        self._assign(set(range(self._topic.partitions)) - paused)
        messages, self._left_over = self._left_over or self._fetch(seconds), []
        ends = list(filter(Message.error, messages))
        if ends:
            messages = list(filterfalse(Message.error, messages))
        active: set[int] = set()
        if messages:
            with self._service.metrics.timing("decode"):
                decoded, taken = self._decode(list(map(Message.value, messages)))
                active = self._take(messages[:taken], self._overlap.leave_out(decoded, messages))
            if taken < len(messages):
                self._left_over = messages[taken:] + ends
                return active
        for end in ends:
            if (error := end.error()) and error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise Restart(f"partition {end.partition()} no longer holds the next offset")
            if is_end(end):
                self._advance(end.partition() or 0, end.offset() or 0)
        return active

    def commit_offsets(self, offsets: list[int]) -> None:
        """Commit for the sake of lag monitors and of senders. Restarts go by Redis."""
        if offsets != self._committed or self._recommits.is_due():
            places = [TopicPartition(self._topic.name, *place) for place in enumerate(offsets)]
            self._consumer.commit(offsets=places, asynchronous=True)
            self._committed = list(offsets)

    def close(self) -> None:
        self._consumer.close()

    def _fetch(self, seconds: float) -> list[Message]:
        first = self._consumer.poll(seconds)
        if first is None:
            return []
        return [first, *self._consumer.consume(_MESSAGES_PER_READ, _GATHERING_SECONDS)]

    def _assign(self, wanted: set[int]) -> None:
        name = self._topic.name
        if dropped := self._assigned - wanted:
            self._consumer.incremental_unassign([TopicPartition(name, p) for p in dropped])
            self._left_over = [m for m in self._left_over if m.partition() not in dropped]
        if added := wanted - self._assigned:
            places = [TopicPartition(name, p, self.positions[p]) for p in added]
            self._consumer.incremental_assign(places)
        self._assigned = wanted

    def _advance(self, partition: int, offset: int) -> None:
        self.positions[partition] = max(self.positions[partition], offset)
        self._buffer.advance(partition, offset)

    def _take(self, messages: list[Message], decoded: Decoded) -> set[int]:
        partitions = np.fromiter(map(Message.partition, messages), np.int32, len(messages))
        offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
        events, rejects, _ = decoded
        events, passed, future = self._check_times(events, messages)
        refused = [(reject, reject.kind, 1) for reject in rejects] + [
            (self._from_the_future(source, messages[source]), "future", count)
            for source, count in Counter(future.tolist()).items()
        ]
        for reject, kind, count in refused:
            partition, offset = int(partitions[reject.source]), int(offsets[reject.source])
            if self._buffer.is_new(partition, offset):
                self._dead_letters.send(partition, reject._replace(source=offset), kind, count)

        origins = partitions[events.sources]
        events = replace(events, sources=offsets[events.sources])
        active = set()
        for partition in np.flatnonzero(np.bincount(partitions)).tolist():
            if len(positions := np.flatnonzero(origins == partition)):
                chosen = as_selection(positions)
                active.add(partition)
                self._buffer.add(partition, events[chosen], passed[chosen])
            self._advance(partition, int(offsets[partitions == partition][-1]) + 1)
        self._service.metrics(Metric.EVENTS_READ_TOTAL).inc(len(events))
        return active

    def _decode(self, payloads: list[bytes | None]) -> tuple[Decoded, int]:
        while True:
            try:
                decoded = self._decoder.decode_first(payloads)
            except RegistryUnavailableError as error:
                self._service.health.wait_for("the Schema Registry", str(error))
                self._service.sleep(1)
            else:
                self._service.health.found("the Schema Registry")
                return decoded

    def _check_times(
        self, events: Events, messages: list[Message]
    ) -> tuple[Events, np.ndarray, np.ndarray]:
        """The believable events, the windows that they have passed, and the others' sources.

        Times are held against the message's timestamp, so that a replay judges them alike, and
        one sender's fast clock moves no watermark.
        """
        if self._calendar.counts_steps:
            return events, self._calendar.starts(events.times - self.lateness), events.sources[:0]
        now = int(time.time() * 1000)
        stamps = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64)
        sent = 1000 * np.where(stamps > 0, np.minimum(stamps, now), now)[events.sources]
        is_future = events.times > sent + _FAR_FUTURE
        future = events.sources[is_future]
        if len(future):
            events, sent = events[~is_future], sent[~is_future]
        return events, self._calendar.starts(np.minimum(events.times, sent) - self.lateness), future

    def _from_the_future(self, source: int, message: Message) -> Reject:
        field = self._service.config.events.time
        reason = f"field {field!r} is more than a day after the time at which it was sent"
        return Reject(source, field, reason, message.value())
