"""The topics that a model reads: which logs they are, and what Kafka remembers of their reading."""

from contextlib import closing
from typing import NamedTuple

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from tensortide.config.root import Config
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.kafka.offsets import held_offsets

# A new client's first answer follows the handshakes and logins with two brokers.
_FIRST_SECONDS = 10.0


class Log(NamedTuple):
    topic: str
    topic_id: str
    partition: int
    held: range


def source_logs(admin: AdminClient, cluster: Cluster, config: Config) -> list[Log]:
    return [
        Log(name, topic.id, partition, held)
        for name, topic in cluster.brokers.identify(admin, config.source_topics).items()
        for partition, held in enumerate(held_offsets(admin, name, topic.partitions))
    ]


def kafka_identity(admin: AdminClient, cluster: Cluster) -> str:
    """Clusters made from one image share their id, but not the ids of their topics."""
    name = cluster.topics.work.name
    return f"{cluster.id}/{cluster.brokers.identify(admin, [name])[name].id}"


def committed_origins(config: Config, logs: list[Log]) -> set[str]:
    """The notes on the partitioners' commits. Format 1 left them empty."""
    with closing(new_consumer(config, "partitioner")) as observer:
        places = [TopicPartition(log.topic, log.partition) for log in logs]
        found = observer.committed(places, _FIRST_SECONDS)
    return {place.metadata or "" for place in found if place.offset >= 0}
