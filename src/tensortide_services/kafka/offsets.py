"""Where a topic's partitions begin and end, and reading a stretch of one."""

from collections.abc import Callable, Iterator
from contextlib import closing

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from tensortide.config.root import Config
from tensortide_services.kafka.clients import REQUEST_SECONDS, new_consumer
from tensortide_services.kafka.topics import Topic

EXACT_READING = {
    "auto.offset.reset": "error",
    # Under transactions, the last offsets of a partition hold no message.
    "enable.partition.eof": True,
    "fetch.wait.max.ms": 10,
}
# A new client's first answer follows the handshakes and logins with two brokers.
_FIRST_SECONDS = 10.0


def held_offsets(admin: AdminClient, topic: Topic) -> list[range]:
    firsts = _offsets(admin, topic, OffsetSpec.earliest())
    return list(map(range, firsts, end_offsets(admin, topic)))


def end_offsets(admin: AdminClient, topic: Topic) -> list[int]:
    return _offsets(admin, topic, OffsetSpec.latest())


def has_commits(config: Config, group: str, topic: Topic) -> bool:
    with closing(new_consumer(config, group)) as observer:
        places = [TopicPartition(topic.name, partition) for partition in range(topic.partitions)]
        return any(place.offset >= 0 for place in observer.committed(places, _FIRST_SECONDS))


def read_range(
    config: Config, topic: Topic, partition: int, offsets: range, while_reading: Callable[[], None]
) -> Iterator[Message]:
    if not offsets:
        return
    consumer = new_consumer(config, "reader", EXACT_READING)
    with closing(consumer):
        consumer.assign([TopicPartition(topic.name, partition, offsets.start)])
        while True:
            while_reading()
            for message in consumer.consume(1000, 0.01):
                if is_end(message) or (message.offset() or 0) >= offsets.stop:
                    return
                yield message


def is_end(message: Message) -> bool:
    """Whether it marks the end of a partition. Raises any other error."""
    error = message.error()
    if error and error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
    return bool(error)


def _offsets(admin: AdminClient, topic: Topic, which: OffsetSpec) -> list[int]:
    places = [TopicPartition(topic.name, partition) for partition in range(topic.partitions)]
    answers = admin.list_offsets(
        dict.fromkeys(places, which),
        isolation_level=IsolationLevel.READ_COMMITTED,
        request_timeout=REQUEST_SECONDS,
    )
    return [answers[place].result().offset for place in places]
