"""The topics of one model, and making sure that they exist."""

from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from tensortide.config.root import Config
from tensortide.errors import TensortideError
from tensortide_services.kafka.clients import REQUEST_SECONDS

SCRATCH_SECONDS = 600
"""How long Kafka keeps internal messages."""

_DAY_MS = 86_400_000
_EVENT_PARTITIONS = 4
_SETTING_UP_SECONDS = 5.0
_WORTH_RETRYING = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError.REQUEST_TIMED_OUT)


class Topic(NamedTuple):
    name: str
    partitions: int
    settings: dict[str, str]


class Topics(NamedTuple):
    events: Topic
    dead_letters: Topic
    anomalies: Topic
    windows: Topic
    """Manifests, from the partitioner to the aggregator."""
    work: Topic
    """Blocks and requests, to the workers."""
    partials: Topic
    """Their answers, to the aggregator."""


class Cluster(NamedTuple):
    id: str
    topics: Topics
    """With the partitions that they really have."""

    @property
    def is_for_tests(self) -> bool:
        """librdkafka's test cluster drops all but 5 MiB a partition, and differs in small ways."""
        return _is_for_tests(self.id)


def required_topics(config: Config) -> Topics:
    def topic(suffix: str, partitions: int, settings: dict[str, int]) -> Topic:
        texts = {key: str(value) for key, value in settings.items()}
        return Topic(f"{config.name}.{suffix}", partitions, {"cleanup.policy": "delete", **texts})

    # A restart reads the open window again, so the events must outlive it by far.
    window_ms = config.events.calendar().length // 1000
    replayable = {"retention.ms": max(7 * _DAY_MS, 4 * window_ms)}
    lasting = {"retention.ms": 30 * _DAY_MS}
    scratch = {"retention.ms": 1000 * SCRATCH_SECONDS, "segment.ms": 1000 * SCRATCH_SECONDS}
    return Topics(
        topic("events", _EVENT_PARTITIONS, replayable),
        topic("dead-letters", 1, lasting),
        topic("anomalies", 1, lasting),
        topic("windows", 1, scratch),
        topic("work", config.pipeline.max_workers, scratch),
        topic("partials", config.pipeline.max_workers, scratch),
    )


def ensure_topics(admin: AdminClient, config: Config) -> Cluster:
    """Create the topics that are missing. A KafkaException means that it is worth trying again."""
    required = required_topics(config)
    # Asking for a topic by name could create it with the broker's defaults.
    metadata = admin.list_topics(timeout=_SETTING_UP_SECONDS)
    cluster = metadata.cluster_id or ""
    missing = [topic for topic in required if topic.name not in metadata.topics]
    # Brokers may not know of a topic for a moment after its creation.
    created = create_topics(admin, missing) if missing and not _is_for_tests(cluster) else []
    found = [
        topic
        if topic in created
        else topic._replace(partitions=count_partitions(admin, topic.name))
        for topic in required
    ]
    return Cluster(cluster, Topics(*found))


def count_partitions(admin: AdminClient, topic: str) -> int:
    metadata = admin.list_topics(topic, timeout=REQUEST_SECONDS).topics[topic]
    if metadata.error:
        raise KafkaException(metadata.error)
    return len(metadata.partitions)


def create_topics(
    admin: AdminClient, topics: list[Topic], validate_only: bool = False
) -> list[Topic]:
    """Returns those that nobody else had created meanwhile."""
    requests = [NewTopic(topic.name, topic.partitions, config=topic.settings) for topic in topics]
    results = admin.create_topics(
        requests, request_timeout=_SETTING_UP_SECONDS, validate_only=validate_only
    )
    created, refused = [], {}
    for topic in topics:
        try:
            results[topic.name].result()
            created.append(topic)
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() in _WORTH_RETRYING:
                raise
            if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                refused[_creation_arguments(topic)] = error.str()
    if refused:
        raise TensortideError(
            f"Kafka refused to create topics ({next(iter(refused.values()))}). "
            "Create them with kafka-topics.sh --create and:\n  " + "\n  ".join(refused)
        )
    return created


def _creation_arguments(topic: Topic) -> str:
    settings = "".join(f" --config {key}={value}" for key, value in topic.settings.items())
    return f"--topic {topic.name} --partitions {topic.partitions}{settings}"


def _is_for_tests(cluster_id: str) -> bool:
    return cluster_id.startswith("mockCluster")
