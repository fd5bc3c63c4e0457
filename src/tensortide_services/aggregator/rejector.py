"""Dead-lettering windows that the model will not learn. Their messages are read again for it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing

import numpy as np
from confluent_kafka import Consumer, Message

from tensortide.ingest.events.decoder import Reject
from tensortide.state.schema.pipeline import Cursor
from tensortide.state.waiting import covered
from tensortide.store.redis_store import RedisStore
from tensortide_services.aggregator.open_windows import OpenWindow
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.offsets import EXACT_READING, read_range
from tensortide_services.kafka.topics import Topic
from tensortide_services.protocol.ranges import Range, spans
from tensortide_services.runtime.dead_letters import DeadLetters
from tensortide_services.runtime.message_decoder import MessageDecoder
from tensortide_services.runtime.service import Service


class Rejector:
    """`confirm_lease` is called before writing: unlike a commit, a letter is never refused."""

    def __init__(
        self, service: Service, topic: Topic, store: RedisStore, confirm_lease: Callable[[], None]
    ) -> None:
        self._service, self._confirm_lease = service, confirm_lease
        self._letters, self._decoder = DeadLetters(service, topic), MessageDecoder(service, store)
        self._ranges: dict[int, list[Range]] = defaultdict(list)
        self._verdicts: dict[int, tuple[str, str]] = {}
        self._has_recalled = False

    def add(self, window: OpenWindow, reason: str, kind: str) -> None:
        self._verdicts[window.start] = reason, kind
        for each in window.ranges:
            self._ranges[each.source].append(each)

    def begin_epoch(self, store: RedisStore) -> None:
        """It has to leave out the same events as the partitioners do."""
        self._decoder = MessageDecoder(self._service, store)

    def flush(self, cursors: list[Cursor]) -> None:
        """Returns once Kafka has a letter for every event."""
        if not self._verdicts:
            return
        if not self._has_recalled:
            self._letters.recall()
            self._has_recalled = True
        consumer = new_consumer(self._service.config, "reader", EXACT_READING)
        with closing(consumer), self._service.expecting("a Kafka broker"):
            while self._ranges:
                source, ranges = self._ranges.popitem()
                self._reject(consumer, cursors[source], ranges)
        self._letters.flush()
        self._verdicts.clear()

    def close(self) -> None:
        self._letters.close()

    def _reject(self, consumer: Consumer, cursor: Cursor, ranges: list[Range]) -> None:
        place, tick = (cursor.topic, cursor.partition), self._service.tick
        for span in spans((each.first, each.last) for each in ranges):
            for messages in read_range(consumer, *place, span, tick):
                while messages:
                    del messages[: self._reject_first(cursor, ranges, messages)]

    def _reject_first(self, cursor: Cursor, ranges: list[Range], messages: list[Message]) -> int:
        taken, events, *_ = self._decoder.decode_first(messages)
        offsets = np.fromiter(map(Message.offset, messages), np.int64)
        chosen = covered(ranges, offsets[events.sources], events.starts)
        found = zip(events.sources[chosen].tolist(), events.starts[chosen].tolist(), strict=True)
        self._confirm_lease()
        for (position, start), count in Counter(found).items():
            reason, kind = self._verdicts[start]
            reject = Reject(offsets.item(position), "", reason, messages[position].value())
            self._letters.send(cursor, reject, kind, count, start)
        return taken
