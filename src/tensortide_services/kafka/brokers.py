"""Whatever differs between real brokers and those of librdkafka's test cluster."""

import math
from collections.abc import Callable
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient, ConfigResource

from tensortide.config.root import Config
from tensortide_services.kafka.creation import create_safely
from tensortide_services.kafka.credit import Credit
from tensortide_services.kafka.topics import Topic
from tensortide_services.kafka.writer import Writer

ADMIN_SECONDS = 5.0
EVENT_LINGER_MS = 5


class TopicIdentity(NamedTuple):
    id: str
    partitions: int


class Brokers:
    """Those of Apache Kafka, and of anything that behaves like it."""

    fetch_wait_ms = 1000
    """How long a fetch of internal messages waits for one, which ends the wait at once."""
    source_fetch_wait_ms = 500
    """A partition that is taken up again has to wait for the fetch that is under way."""
    needs_credit = False
    """Whether senders wait for their receivers' commits, which then have to be prompt."""
    keeps_messages = True
    """Whether a message stays until its retention time has passed, however many follow it."""
    replayable_events = math.inf
    """How many events of open windows they can be trusted to give again."""
    warning: str | None = None
    """Why they are unfit for production."""
    stall_hint = ""
    """Added to the error of a sender whose events they stopped taking."""

    def event_writer(self, config: Config, while_waiting: Callable[[], None]) -> Writer:
        return Writer(config, while_waiting, linger_ms=EVENT_LINGER_MS)

    def credit(self, config: Config, topic: Topic, receiver: str) -> Credit | None:
        """The flow control that a sender of internal messages needs, if any."""
        return None

    def identify(
        self, admin: AdminClient, topics: list[str], seconds: float = ADMIN_SECONDS
    ) -> dict[str, TopicIdentity]:
        answers = admin.describe_topics(TopicCollection(topics), request_timeout=seconds)
        found = {topic: answers[topic].result() for topic in topics}
        return {
            name: TopicIdentity(str(t.topic_id), len(t.partitions)) for name, t in found.items()
        }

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
