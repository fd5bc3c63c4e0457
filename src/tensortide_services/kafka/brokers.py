"""Whatever differs between real brokers and those of librdkafka's test cluster."""

from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from tensortide.config.root import Config
from tensortide.errors import TensortideError
from tensortide_services.kafka.topics import Topic
from tensortide_services.kafka.writer import Writer

ADMIN_SECONDS = 5.0
EVENT_LINGER_MS = 5

_WORTH_RETRYING = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError.REQUEST_TIMED_OUT)


class Brokers:
    """Those of Apache Kafka, and of anything that behaves like it."""

    fetch_wait_ms = 100
    """How long a fetch of internal messages waits for one to arrive."""
    warning: str | None = None
    """Why they are unfit for production."""
    stall_hint = ""
    """Added to the error of a sender whose events they stopped taking."""

    def event_writer(self, config: Config, while_waiting: Callable[[], None]) -> Writer:
        return Writer(config, while_waiting, linger_ms=EVENT_LINGER_MS)

    def topic_settings(self, admin: AdminClient, topic: Topic) -> dict[str, str]:
        resource = ConfigResource(ConfigResource.Type.TOPIC, topic.name)
        answer = admin.describe_configs([resource], request_timeout=ADMIN_SECONDS)[resource]
        return {key: entry.value for key, entry in answer.result().items()}

    def create_topics(
        self, admin: AdminClient, topics: list[Topic], validate_only: bool = False
    ) -> list[Topic]:
        """Returns those that nobody else had created meanwhile."""
        requests = [
            NewTopic(topic.name, topic.partitions, config=topic.settings) for topic in topics
        ]
        results = admin.create_topics(
            requests, request_timeout=ADMIN_SECONDS, validate_only=validate_only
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
