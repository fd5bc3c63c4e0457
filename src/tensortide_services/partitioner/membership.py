"""A partitioner's place in its consumer group, which shares out the source partitions."""

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from tensortide.config.root import Config
from tensortide_services.kafka.brokers import Brokers
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.message_columns import Place
from tensortide_services.runtime.throttle import Throttle


class Membership:
    """Reads no events: `poll` runs on a thread, so that slow work never costs the membership."""

    def __init__(self, config: Config, brokers: Brokers) -> None:
        self._waiting_seconds = 0.05 if brokers.needs_credit else 0.25
        needed = {"auto.offset.reset": "latest", "topic.metadata.refresh.interval.ms": 5000}
        if config.kafka.get("group.protocol") != "consumer":
            needed["partition.assignment.strategy"] = "roundrobin"
        self._consumer = new_consumer(config, "partitioner", needed)
        self._consumer.subscribe(config.source_topics)
        self._held: frozenset[Place] = frozenset()
        self._failure: KafkaError | None = None
        self._wanted: tuple[dict[Place, int], str] = {}, ""
        self._committed, self._recommits = self._wanted, Throttle(2.0)

    @property
    def held(self) -> frozenset[Place]:
        """Empty during a rebalance."""
        if self._failure:
            raise KafkaException(self._failure)
        return self._held

    def commit_soon(self, offsets: dict[Place, int], note: str) -> None:
        """For the sake of lag monitors and of senders. Restarts go by Redis."""
        self._wanted = offsets, note

    def poll(self) -> None:
        try:
            self._poll()
        except KafkaException as error:
            self._failure = error.args[0]

    def close(self) -> None:
        self._consumer.close()

    def _poll(self) -> None:
        message = self._consumer.poll(self._waiting_seconds)
        if message is not None and (error := message.error()):
            # After a pause the consumer rejoins by itself.
            self._failure = None if error.code() == KafkaError._MAX_POLL_EXCEEDED else error
        assigned = self._consumer.assignment()
        held = frozenset((place.topic, place.partition) for place in assigned)
        if held != self._held or message is not None:
            self._consumer.pause(assigned)
        self._held, wanted = held, self._wanted
        if wanted != self._committed or self._recommits.is_due():
            offsets, note = self._committed = wanted
            if places := [TopicPartition(*p, offsets[p], note) for p in held & offsets.keys()]:
                self._consumer.commit(offsets=places, asynchronous=True)
