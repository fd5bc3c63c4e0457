"""Finding out which cluster this is, and making sure that it has a model's topics."""

from typing import NamedTuple

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata

from tensortide.config.root import Config
from tensortide_services.kafka.brokers import ADMIN_SECONDS, Brokers
from tensortide_services.kafka.clients import REQUEST_SECONDS
from tensortide_services.kafka.mock_brokers import MOCK_CLUSTER_ID_PREFIX, MockBrokers
from tensortide_services.kafka.topics import Topics, required_topics


class Cluster(NamedTuple):
    id: str
    brokers: Brokers
    topics: Topics
    """With the partitions that they really have."""


def brokers_of(metadata: ClusterMetadata) -> Brokers:
    is_mock = (metadata.cluster_id or "").startswith(MOCK_CLUSTER_ID_PREFIX)
    return MockBrokers() if is_mock else Brokers()


def ensure_topics(admin: AdminClient, config: Config) -> Cluster:
    """Create the topics that are missing. A KafkaException means that it is worth trying again."""
    required = required_topics(config)
    # Asking for a topic by name could create it with the broker's defaults.
    metadata = admin.list_topics(timeout=ADMIN_SECONDS)
    brokers = brokers_of(metadata)
    missing = [topic for topic in required if topic.name not in metadata.topics]
    # Brokers may not know of a topic for a moment after its creation.
    created = brokers.create_topics(admin, missing) if missing else []
    found = [
        topic
        if topic in created
        else topic._replace(partitions=count_partitions(admin, topic.name))
        for topic in required
    ]
    return Cluster(metadata.cluster_id or "", brokers, Topics(*found))


def count_partitions(admin: AdminClient, topic: str) -> int:
    metadata = admin.list_topics(topic, timeout=REQUEST_SECONDS).topics[topic]
    if metadata.error:
        raise KafkaException(metadata.error)
    return len(metadata.partitions)
