"""Creating topics with the safest settings that a cluster accepts."""

from concurrent.futures import Future

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from tensortide.errors import TensortideError
from tensortide_services.kafka.topics import Topic

SAFE_REPLICAS = 3

_WORTH_RETRYING = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError.REQUEST_TIMED_OUT)
_REFUSED_SETTINGS = (
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REQUEST,
)
# Those of ours that MSK Serverless lets a user set.
_SETTABLE_WHEN_HOSTED = ("cleanup.policy", "retention.ms", "message.timestamp.type")


def create_safely(
    admin: AdminClient, topics: list[Topic], seconds: float, validate_only: bool
) -> list[Topic]:
    created: list[Topic] = []
    refusals: dict[str, KafkaError] = {}
    for replicas, settings in _WAYS_TO_CREATE:
        if not (waiting := [t for t in topics if _may_try(refusals.get(t.name), replicas)]):
            continue
        requests = [
            NewTopic(topic.name, topic.partitions, replicas, config=settings(topic, replicas))
            for topic in waiting
        ]
        results = admin.create_topics(
            requests, request_timeout=seconds, validate_only=validate_only
        )
        for topic in waiting:
            error = _error_of(results[topic.name])
            if error and error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                refusals[topic.name] = error
                continue
            topics = [other for other in topics if other is not topic]
            created += [] if error else [topic]
    if topics:
        raise TensortideError(
            f"Kafka refused to create topics ({refusals[topics[0].name].str()}). Create them "
            f"with kafka-topics.sh --create, --replication-factor {SAFE_REPLICAS} if there are "
            "that many brokers, and:\n  " + "\n  ".join(map(_creation_arguments, topics))
        )
    return created


def _all_settings(topic: Topic, replicas: int) -> dict[str, str]:
    """A write is on two brokers, if that still lets one fail."""
    return topic.settings | {"min.insync.replicas": str(max(1, replicas - 1))}


def _hosted_settings(topic: Topic, replicas: int) -> dict[str, str]:
    return {key: value for key, value in topic.settings.items() if key in _SETTABLE_WHEN_HOSTED}


# Asking beats counting the brokers, which would leave out one that is down just now. A hosted
# cluster replicates by itself (-1), and refuses most settings.
_WAYS_TO_CREATE = (
    *((replicas, _all_settings) for replicas in range(SAFE_REPLICAS, 0, -1)),
    (-1, _hosted_settings),
)


def _may_try(last: KafkaError | None, replicas: int) -> bool:
    if last is None or last.code() == KafkaError.INVALID_REPLICATION_FACTOR:
        return True
    return replicas == -1 and last.code() in _REFUSED_SETTINGS


def _error_of(result: Future) -> KafkaError | None:
    try:
        result.result()
    except KafkaException as failure:
        if failure.args[0].code() in _WORTH_RETRYING:
            raise
        return failure.args[0]
    return None


def _creation_arguments(topic: Topic) -> str:
    settings = "".join(f" --config {key}={value}" for key, value in topic.settings.items())
    return f"--topic {topic.name} --partitions {topic.partitions}{settings}"
