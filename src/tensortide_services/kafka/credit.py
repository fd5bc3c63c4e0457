"""Flow control: a sender stays a bounded number of bytes ahead of its receiver."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from tensortide_services.kafka.topics import SCRATCH_SECONDS

_RECORD_OVERHEAD = 32
_ANSWER_SECONDS = 0.5
_SECONDS_BETWEEN_QUERIES = 0.002


class _Delivery(NamedTuple):
    offset: int
    size: int
    expires: float


class Credit:
    """Bytes count against a partition from `spend` until the receiver's group commits past them.

    They also stop counting when Kafka may have deleted them, as nobody would commit past them then.
    `observer` has that group's id, but never joins it.
    """

    def __init__(
        self,
        observer: Consumer,
        topic: str,
        limit: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._observer, self._topic, self._limit, self._clock = observer, topic, limit, clock
        self._spent: dict[int, int] = defaultdict(int)
        self._delivered: dict[int, deque[_Delivery]] = defaultdict(deque)
        self._next_query = 0.0

    def spend(self, partition: int, size: int) -> bool:
        """False if the message has to wait."""
        size += _RECORD_OVERHEAD
        if self._spent[partition] + size > self._limit:
            self._ask()
        if self._spent[partition] and self._spent[partition] + size > self._limit:
            return False
        self._spent[partition] += size
        return True

    def note_delivery(self, message: Message) -> None:
        size, expires = len(message) + _RECORD_OVERHEAD, self._clock() + SCRATCH_SECONDS
        delivery = _Delivery(message.offset() or 0, size, expires)
        self._delivered[message.partition() or 0].append(delivery)

    def close(self) -> None:
        self._observer.close()

    def _ask(self) -> None:
        if not self._delivered or time.monotonic() < self._next_query:
            return
        self._observer.poll(0)
        partitions = [TopicPartition(self._topic, partition) for partition in self._delivered]
        # While the group's coordinator is away the sender just goes on waiting.
        with suppress(KafkaException):
            for committed in self._observer.committed(partitions, _ANSWER_SECONDS):
                unread, now = self._delivered[committed.partition], self._clock()
                while unread and (unread[0].offset < committed.offset or unread[0].expires < now):
                    self._spent[committed.partition] -= unread.popleft().size
        self._next_query = time.monotonic() + _SECONDS_BETWEEN_QUERIES
