"""Where a topic's partitions begin and end, and reading stretches of them."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from tensortide_services.kafka.clients import REQUEST_SECONDS

EXACT_READING = {
    "auto.offset.reset": "error",
    # Under transactions, the last offsets of a partition hold no message.
    "enable.partition.eof": True,
    "fetch.wait.max.ms": 10,
}


def held_offsets(admin: AdminClient, topic: str, partitions: int) -> list[range]:
    places = [TopicPartition(topic, partition) for partition in range(partitions)]
    firsts, ends = _ask(admin, places, OffsetSpec.earliest()), ask_for_ends(admin, places)
    return [range(a.result().offset, b.result().offset) for a, b in zip(firsts, ends, strict=True)]


def ask_for_ends(admin: AdminClient, places: list[TopicPartition]) -> list[Future]:
    """They lie past any open transaction, at which a consumer has to stop."""
    return _ask(admin, places, OffsetSpec.latest())


def read_range(
    consumer: Consumer,
    topic: str,
    partition: int,
    offsets: range,
    while_reading: Callable[[], None],
) -> Iterator[list[Message]]:
    """Some messages at a time. The consumer has the settings EXACT_READING."""
    if not offsets:
        return
    consumer.assign([TopicPartition(topic, partition, offsets.start)])
    try:
        while True:
            while_reading()
            messages = consumer.consume(10_000, 0.01)
            if wanted := [m for m in messages if not is_end(m) and m.offset() in offsets]:
                yield wanted
            if len(wanted) < len(messages) or (wanted and wanted[-1].offset() == offsets[-1]):
                return
    finally:
        consumer.unassign()


def is_end(message: Message) -> bool:
    """Whether it marks the end of a partition. Raises any other error."""
    error = message.error()
    if error and error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
    return bool(error)


def _ask(admin: AdminClient, places: list[TopicPartition], which: OffsetSpec) -> list[Future]:
    answers = admin.list_offsets(
        dict.fromkeys(places, which),
        isolation_level=IsolationLevel.READ_UNCOMMITTED,
        request_timeout=REQUEST_SECONDS,
    )
    return [answers[place] for place in places]
