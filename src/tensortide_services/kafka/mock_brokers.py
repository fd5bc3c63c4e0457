"""What librdkafka's test cluster needs, which the demo and the tests run on."""

from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.admin import AclOperation, AdminClient

from tensortide.config.root import Config
from tensortide_services.kafka.brokers import ADMIN_SECONDS, EVENT_LINGER_MS, Brokers, TopicIdentity
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.credit import Credit
from tensortide_services.kafka.topics import Topic, required_topics
from tensortide_services.kafka.writer import Writer

MOCK_CLUSTER_ID_PREFIX = "mockCluster"

# It silently drops all but the last 5 MiB of a partition.
_UNREAD_BYTES = 4 * 2**20
# Of internal messages, so that four senders to a partition stay inside that.
_UNREAD_BYTES_EACH = 1_210_000


class MockBrokers(Brokers):
    # They sit out the whole wait even when a message arrives.
    fetch_wait_ms, source_fetch_wait_ms = 1, 10
    keeps_messages, needs_credit = False, True
    replayable_events = 50_000
    warning = "librdkafka's test cluster, which is no place for data"
    stall_hint = " (the test cluster needs a running partitioner)"

    def event_writer(self, config: Config, while_waiting: Callable[[], None]) -> Writer:
        return _FlowControlledWriter(config, while_waiting)

    def credit(self, config: Config, topic: Topic, receiver: str) -> Credit | None:
        return Credit(new_consumer(config, receiver), topic.name, _UNREAD_BYTES_EACH)

    def identify(
        self, admin: AdminClient, topics: list[str], seconds: float = ADMIN_SECONDS
    ) -> dict[str, TopicIdentity]:
        """They tell no topic ids, but cannot delete a topic either."""
        identities = {}
        for name in topics:
            metadata = admin.list_topics(name, timeout=seconds)
            if (topic := metadata.topics[name]).error:
                raise KafkaException(topic.error)
            identities[name] = TopicIdentity(f"{metadata.cluster_id}/{name}", len(topic.partitions))
        return identities

    def topic_settings(self, admin: AdminClient, topic: Topic) -> dict[str, str]:
        return {}

    def create_topics(
        self, admin: AdminClient, topics: list[Topic], validate_only: bool = False
    ) -> list[Topic]:
        """They do not answer such a request, but create a topic for a client that allows it."""
        if not validate_only:
            brokers = admin.list_topics(timeout=ADMIN_SECONDS).brokers.values()
            servers = ",".join(f"{broker.host}:{broker.port}" for broker in brokers)
            creator = AdminClient({"bootstrap.servers": servers, "log_level": 0})
            for topic in topics:
                creator.list_topics(topic.name, timeout=ADMIN_SECONDS)
        return []

    def denied_on_topic(
        self, admin: AdminClient, topic: str, needed: set[AclOperation]
    ) -> set[AclOperation]:
        return set()

    def may_use_group(self, admin: AdminClient, group: str) -> bool:
        return True


class _FlowControlledWriter(Writer):
    """Waits for the partitioner to read, so that no unread event is dropped."""

    def __init__(self, config: Config, while_waiting: Callable[[], None]) -> None:
        topic = required_topics(config).events.name
        self._credit = Credit(new_consumer(config, "partitioner"), topic, _UNREAD_BYTES)
        super().__init__(config, while_waiting, self._credit.note_delivery, EVENT_LINGER_MS)

    def write(self, topic: str, partition: int, value: bytes | None, **extras: Any) -> None:
        while not self._credit.spend(partition, len(value or b"")):
            self.poll(0.005)
            self._while_waiting()
        super().write(topic, partition, value, **extras)

    def close(self) -> None:
        super().close()
        self._credit.close()
