"""Whatever differs between real brokers and those of librdkafka's test cluster."""

from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient, ConfigResource

from tensortide.config.root import Config
from tensortide_services.kafka.creation import create_safely
from tensortide_services.kafka.topics import Topic
from tensortide_services.kafka.writer import Writer

ADMIN_SECONDS = 5.0
EVENT_LINGER_MS = 5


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
        return create_safely(admin, topics, ADMIN_SECONDS, validate_only)

    def denied_on_topic(
        self, admin: AdminClient, topic: str, needed: set[AclOperation]
    ) -> set[AclOperation]:
        answers = admin.describe_topics(
            TopicCollection([topic]),
            include_authorized_operations=True,
            request_timeout=ADMIN_SECONDS,
        )
        # Some brokers do not tell.
        return needed - set(answers[topic].result().authorized_operations or needed)

    def may_use_group(self, admin: AdminClient, group: str) -> bool:
        answers = admin.describe_consumer_groups(
            [group], include_authorized_operations=True, request_timeout=ADMIN_SECONDS
        )
        try:
            allowed = answers[group].result().authorized_operations
        except KafkaException as failure:
            return bool(failure.args[0].code() != KafkaError.GROUP_AUTHORIZATION_FAILED)
        return not allowed or AclOperation.READ in allowed
