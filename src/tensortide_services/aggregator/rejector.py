"""Dead-lettering windows that the model will not learn. Their messages are read again for it.

Kafka refuses no letter, not even from an aggregator that has been replaced. So a rejection is
committed first, and whoever goes on from that commit writes the letters.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

import numpy as np
from confluent_kafka import Consumer, Message

from tensortide.ingest.events.decoder import Reject
from tensortide.state.schema.pipeline import Checkpoint, Cursor, Rejection
from tensortide.store.redis_store import RedisStore
from tensortide_services.aggregator.resume import held_of
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.offsets import EXACT_READING, read_range
from tensortide_services.kafka.sources import Log
from tensortide_services.kafka.topics import Topic
from tensortide_services.protocol.ranges import Range, spans
from tensortide_services.runtime.dead_letters import DeadLetters
from tensortide_services.runtime.message_decoder import MessageDecoder
from tensortide_services.runtime.service import Service

STRAY = "stray", "its time is far ahead of the other events, which have not followed it"
EXPIRED = "expired", "its window is older than the time rows that the model retains"


class Rejector:
    """`confirm_lease` is called before writing, in case Redis has lost the rejections' commit."""

    def __init__(
        self, service: Service, topic: Topic, store: RedisStore, confirm_lease: Callable[[], None]
    ) -> None:
        self._service, self._confirm_lease = service, confirm_lease
        self._letters, self._decoder = DeadLetters(service, topic), MessageDecoder(service, store)
        self._uncommitted: list[Rejection] = []
        self._has_recalled = False

    def add(self, ranges: Iterable[Range], kind: str, reason: str) -> None:
        self._uncommitted += (
            Rejection(each.source, each.first, each.last, each.oldest, each.events, kind, reason)
            for each in ranges
        )

    def take(self) -> list[Rejection]:
        """For the next commit."""
        taken, self._uncommitted = self._uncommitted, []
        return taken

    def begin_epoch(self, store: RedisStore) -> None:
        """It has to leave out the same events as the partitioners do."""
        self._decoder = MessageDecoder(self._service, store)

    def write_letters(self, committed: Checkpoint, logs: list[Log]) -> None:
        """Returns once Kafka has a letter for every event of the rejections."""
        if not self._has_recalled:
            self._letters.recall()
            self._has_recalled = True
        self._decoder.identify_topics(committed.cursors)
        by_source: dict[int, list[Rejection]] = defaultdict(list)
        for each in committed.rejections:
            by_source[each.source].append(each)
        consumer = new_consumer(self._service.config, "reader", EXACT_READING)
        with closing(consumer), self._service.expecting("a Kafka broker"):
            for source, rejections in by_source.items():
                cursor = committed.cursors[source]
                self._write(consumer, cursor, held_of(cursor, logs), rejections)
        self._letters.flush()

    def close(self) -> None:
        self._letters.close()

    def _write(
        self, consumer: Consumer, cursor: Cursor, held: range, rejections: list[Rejection]
    ) -> None:
        missing = Counter({each: each.events for each in rejections})
        by_window: dict[int, list[Rejection]] = defaultdict(list)
        for each in rejections:
            by_window[each.window].append(each)
        for span in spans((each.first, each.last) for each in rejections):
            offsets = range(max(span.start, held.start), min(span.stop, held.stop))
            for message, start, events in self._read(consumer, cursor, offsets, list(by_window)):
                offset = message.offset() or 0
                for each in (r for r in by_window[start] if r.first <= offset <= r.last):
                    reject = Reject(offset, "", each.reason, message.value())
                    self._letters.send(cursor, reject, each.kind, events, start)
                    missing[each] -= events
        self._confirm_lease()
        for each, events in (+missing).items():
            reject = Reject(each.first, "", f"{each.reason}; its message cannot be read now", None)
            self._letters.send(cursor, reject, each.kind, events, each.window)

    def _read(
        self, consumer: Consumer, cursor: Cursor, offsets: range, windows: list[int]
    ) -> Iterator[tuple[Message, int, int]]:
        """The messages that have events in one of these windows, with the window and how many."""
        place = cursor.topic, cursor.partition
        for messages in read_range(consumer, *place, offsets, self._service.tick):
            while messages:
                taken, events, *_ = self._decoder.decode_first(self._decoder.columns(messages))
                chosen = np.isin(events.starts, windows)
                sources, starts = events.sources[chosen].tolist(), events.starts[chosen].tolist()
                self._confirm_lease()
                for (position, start), count in Counter(zip(sources, starts, strict=True)).items():
                    yield messages[position], start, count
                del messages[:taken]
