"""Which of a file's messages a topic has, however the last attempt to send them ended.

Message n goes to partition n modulo their number, with n in a header. A producer keeps each
partition's order, so the last such header in a partition tells all that has arrived there. Now and
then the committed offsets of a group, which nobody joins, record from where to look for it.
"""

import secrets
import time

import msgspec
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from tensortide.config.root import Config
from tensortide.errors import TensortideError
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.offsets import EXACT_READING, is_end
from tensortide_services.kafka.topics import Topic

HEADER = "tensortide"

_ANSWER_SECONDS = 60.0
_DENIED = (KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError.TOPIC_AUTHORIZATION_FAILED)


class _Note(msgspec.Struct):
    """The metadata of a partition's committed offset."""

    mark: str
    """What the headers of this sending start with."""
    arrow: bool
    next_message: int
    """The partition has those of its messages that come before this one."""
    is_complete: bool = False


class SendRecord:
    def __init__(self, config: Config, topic: Topic, digest: str) -> None:
        # Somebody else's open transaction must not hide our messages.
        reading = EXACT_READING | {"isolation.level": "read_uncommitted"}
        self._consumer = new_consumer(config, f"produce.{digest}", reading)
        self._topic = topic
        self.mark, self.arrow, self.is_complete = "", False, False
        self.next_messages: list[int] = []
        """For each partition that the file is dealt out to."""

    def begin(self, arrow: bool, again: bool) -> None:
        """Go on with the last sending in its own format, unless there is none or `again`."""
        places = [TopicPartition(self._topic.name, p) for p in range(self._topic.partitions)]
        places = [p for p in self._consumer.committed(places, _ANSWER_SECONDS) if p.offset >= 0]
        notes = [msgspec.json.decode(place.metadata or "", type=_Note) for place in places]
        if again or not notes:
            self.mark, self.arrow = secrets.token_hex(4), arrow
            self.next_messages = [0] * self._topic.partitions
            self.save(0)
            return
        self.mark, self.arrow = notes[0].mark, notes[0].arrow
        self.is_complete = all(note.is_complete for note in notes)
        self.next_messages = [note.next_message for note in notes]
        if not self.is_complete:
            for place in places:
                self._find_last(place)

    def save(self, messages: int, is_complete: bool = False) -> None:
        """Call it when all of the first `messages` have arrived, and none is on its way."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        while True:
            try:
                places = [
                    self._place(partition, max(messages, known), is_complete)
                    for partition, known in enumerate(self.next_messages)
                ]
                for place in self._consumer.commit(offsets=places, asynchronous=False):
                    if place.error:
                        raise KafkaException(place.error)
                return
            except KafkaException as error:
                if error.args[0].code() in _DENIED or time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    def close(self) -> None:
        self._consumer.close()

    def _place(self, partition: int, next_message: int, is_complete: bool) -> TopicPartition:
        note = msgspec.json.encode(_Note(self.mark, self.arrow, next_message, is_complete))
        return TopicPartition(
            self._topic.name, partition, self._held(partition).stop, note.decode()
        )

    def _held(self, partition: int) -> range:
        place = TopicPartition(self._topic.name, partition)
        return range(*self._consumer.get_watermark_offsets(place, _ANSWER_SECONDS))

    def _find_last(self, place: TopicPartition) -> None:
        partition, mark, last = place.partition, self.mark.encode(), None
        held = self._held(partition)
        offset = max(place.offset, held.start)
        self._consumer.assign([TopicPartition(place.topic, partition, offset)])
        deadline = time.monotonic() + _ANSWER_SECONDS
        while offset < held.stop:
            for message in self._consumer.consume(10_000, 0.05):
                offset = (message.offset() or 0) + (not is_end(message))
                value = dict(message.headers() or ()).get(HEADER)
                if isinstance(value, bytes) and value.startswith(mark):
                    last = int(value[len(mark) :])
                deadline = time.monotonic() + _ANSWER_SECONDS
            if time.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        self._consumer.unassign()
        if last is not None:
            self.next_messages[partition] = last + 1
        elif place.offset < held.start:
            raise TensortideError(
                f"an earlier run sent part of this file, but {place.topic} has since deleted the "
                "messages that would tell how much; --again sends all of it"
            )
