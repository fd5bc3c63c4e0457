"""Asking Kafka what the source topics hold, and whether they are still the same ones."""

import math
from contextlib import suppress

from confluent_kafka import KafkaException

from tensortide.state.schema.pipeline import Checkpoint
from tensortide_services.aggregator.resume import (
    Resumption,
    gaps_without_a_model,
    name_cursors,
    resume,
)
from tensortide_services.kafka.brokers import TopicIdentity
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.kafka.sources import Log, committed_origins, source_logs
from tensortide_services.kafka.topics import source_topics
from tensortide_services.protocol.ranges import Range
from tensortide_services.runtime.service import Service


class SourceTopics:
    def __init__(self, service: Service, cluster: Cluster) -> None:
        self._admin, self._config, self._cluster = service.admin, service.config, cluster
        self._identities = self._identify()

    def have_changed(self) -> bool:
        """Whether one has been made anew or given more partitions."""
        return self._identify() != self._identities

    def logs(self) -> list[Log]:
        return source_logs(self._admin, self._cluster, self._config)

    def retention(self) -> float:
        """The shortest, in seconds. The services need no right to see it."""
        shortest = math.inf
        for topic in source_topics(self._config):
            with suppress(KafkaException):
                settings = self._cluster.brokers.topic_settings(self._admin, topic)
                if (kept := int(settings.get("retention.ms", -1))) >= 0:
                    shortest = min(shortest, kept / 1000)
        return shortest

    def resume(self, checkpoint: Checkpoint, waiting: list[Range], is_stored: bool) -> Resumption:
        logs, cursors = self.logs(), checkpoint.cursors
        if any(not cursor.topic for cursor in cursors):
            was_read = bool(committed_origins(self._config, logs))
            topic = f"{self._config.name}.events"
            cursors = name_cursors(checkpoint, self._cluster.id, topic, logs, was_read)
        resumption = resume(cursors, waiting, logs)
        if not is_stored:
            resumption.gaps.extend(
                gaps_without_a_model(logs, committed_origins(self._config, logs))
            )
        return resumption

    def _identify(self) -> dict[str, TopicIdentity]:
        return self._cluster.brokers.identify(self._admin, self._config.source_topics)
