"""Finding out which cluster this is, and making sure that it has a model's topics."""

import time
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata

from tensortide.config.root import Config
from tensortide_services.kafka.brokers import ADMIN_SECONDS, Brokers
from tensortide_services.kafka.clients import REQUEST_SECONDS
from tensortide_services.kafka.mock_brokers import MOCK_CLUSTER_ID_PREFIX, MockBrokers
from tensortide_services.kafka.topics import Topic, Topics, all_topics


class Cluster(NamedTuple):
    id: str
    brokers: Brokers
    topics: Topics
    """With the partitions that they really have."""
    sources: list[Topic]


def brokers_of(metadata: ClusterMetadata) -> Brokers:
    is_mock = (metadata.cluster_id or "").startswith(MOCK_CLUSTER_ID_PREFIX)
    return MockBrokers() if is_mock else Brokers()


def ensure_topics(admin: AdminClient, config: Config) -> Cluster:
    """Create the topics that are missing. A KafkaException means that it is worth trying again."""
    required = all_topics(config)
    metadata = admin.list_topics(timeout=ADMIN_SECONDS)
    brokers = brokers_of(metadata)
    missing = [topic for topic in required if topic.name not in metadata.topics]
    if foreign := [topic for topic in missing if not topic.is_ours]:
        raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART, why_missing(foreign[0])))
    if missing:
        brokers.create_topics(admin, missing)
    found = [topic._replace(partitions=_await_partitions(admin, topic.name)) for topic in required]
    sources = len(config.source_topics)
    topics = Topics(found[0], *found[sources:])
    return Cluster(metadata.cluster_id or "", brokers, topics, found[:sources])


def why_missing(source: Topic) -> str:
    return f"[events] topics names {source.name}, which does not exist or is hidden from this user"


def changed_topic(admin: AdminClient, cluster: Cluster) -> str | None:
    """What has happened to one of the topics since they were found."""
    known = {topic.name: topic.partitions for topic in (*cluster.sources, *cluster.topics[1:])}
    try:
        found = cluster.brokers.identify(admin, list(known), REQUEST_SECONDS)
    except KafkaException as failure:
        if failure.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise
        gone = known.keys() - admin.list_topics(timeout=REQUEST_SECONDS).topics.keys()
        return f"{min(gone, default='a topic')} has been deleted"
    changed = [name for name, partitions in known.items() if found[name].partitions != partitions]
    return f"the partitions of {changed[0]} have changed" if changed else None


def count_partitions(admin: AdminClient, topic: str) -> int:
    metadata = admin.list_topics(topic, timeout=REQUEST_SECONDS).topics[topic]
    if metadata.error:
        raise KafkaException(metadata.error)
    return len(metadata.partitions)


def _await_partitions(admin: AdminClient, topic: str) -> int:
    """Brokers may not know of a topic for a moment after its creation."""
    deadline = time.monotonic() + ADMIN_SECONDS
    while time.monotonic() < deadline:
        with suppress(KafkaException):
            return count_partitions(admin, topic)
        time.sleep(0.05)
    return count_partitions(admin, topic)
