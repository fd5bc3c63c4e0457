"""Flow control: a sender stays a bounded number of bytes ahead of its receiver."""

from collections import defaultdict, deque
from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from tensortide_services.runtime.pace import Pace

_RECORD_OVERHEAD = 32
_ANSWER_SECONDS = 0.5


class Credit:
    """Bytes count against a partition from `spend` until the receiver's group commits past them.

    `observer` has that group's id, but never joins it.
    """

    def __init__(self, observer: Consumer, topic: str, limit: int) -> None:
        self._observer, self._topic, self._limit = observer, topic, limit
        self._spent: dict[int, int] = defaultdict(int)
        self._delivered: dict[int, deque[tuple[int, int]]] = defaultdict(deque)
        self._questions = Pace(0.002)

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
        place = message.offset() or 0, len(message) + _RECORD_OVERHEAD
        self._delivered[message.partition() or 0].append(place)

    def close(self) -> None:
        self._observer.close()

    def _ask(self) -> None:
        if not self._delivered or not self._questions.is_due():
            return
        self._observer.poll(0)
        partitions = [TopicPartition(self._topic, partition) for partition in self._delivered]
        # While the group's coordinator is away the sender just goes on waiting.
        with suppress(KafkaException):
            for committed in self._observer.committed(partitions, _ANSWER_SECONDS):
                delivered = self._delivered[committed.partition]
                while delivered and delivered[0][0] < committed.offset:
                    self._spent[committed.partition] -= delivered.popleft()[1]
        self._questions.postpone()
