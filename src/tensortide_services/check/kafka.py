"""Whether Kafka can be reached, and has or would create the topics."""

from collections.abc import Iterator, Mapping

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata

from tensortide.config.root import Config
from tensortide.errors import TensortideError
from tensortide_services.check.finding import Finding
from tensortide_services.kafka.brokers import Brokers
from tensortide_services.kafka.clients import client_settings, new_consumer
from tensortide_services.kafka.cluster import brokers_of
from tensortide_services.kafka.topics import Topic, required_topics
from tensortide_services.protocol.chunks import MESSAGE_BYTES

TIMEOUT_SECONDS = 5.0
_HOUR_MS = 3_600_000


def read_metadata(config: Config) -> ClusterMetadata:
    """Of every topic, since asking for one by name could create it."""
    # The request only times out. The client's errors say why: a refused port, certificate or login.
    reasons: list[str] = []
    consumer = new_consumer(config, "check", {"error_cb": lambda e: reasons.append(e.str())})
    try:
        return consumer.list_topics(timeout=TIMEOUT_SECONDS)
    except KafkaException as error:
        consumer.poll(0)
        reason = reasons[0] if reasons else error.args[0].str()
        servers = client_settings(config)["bootstrap.servers"]
        raise TensortideError(f"no answer from {servers}: {reason}") from None
    finally:
        consumer.close()


def check_topics(
    admin: AdminClient, config: Config, metadata: ClusterMetadata
) -> Iterator[Finding]:
    required = required_topics(config)
    brokers = brokers_of(metadata)
    if brokers.warning:
        yield Finding("warning", "Kafka", brokers.warning)
    else:
        count = len(metadata.brokers)
        yield Finding("ok", "Kafka", f"cluster {metadata.cluster_id}, brokers: {count}")

    for topic in required:
        if found := metadata.topics.get(topic.name):
            if error := found.error or next((p.error for p in found.partitions.values()), None):
                yield Finding("error", topic.name, error.str())
                continue
            yield Finding("ok", topic.name, f"partitions: {len(found.partitions)}")
            yield from _check_settings(brokers, admin, topic, topic is required.events)

    if missing := [topic for topic in required if topic.name not in metadata.topics]:
        try:
            brokers.create_topics(admin, missing, validate_only=True)
            names = ", ".join(topic.name for topic in missing)
            yield Finding("ok", "Topics", f"the services will create {names}")
        except TensortideError as refusal:
            yield Finding("error", "Topics", str(refusal))


def _check_settings(
    brokers: Brokers, admin: AdminClient, topic: Topic, holds_events: bool
) -> Iterator[Finding]:
    try:
        settings = brokers.topic_settings(admin, topic)
    except KafkaException as error:
        yield Finding("warning", topic.name, f"settings not checked: {error.args[0].str()}")
    else:
        yield from judge_topic(topic, settings, holds_events)


def judge_topic(topic: Topic, settings: Mapping[str, str], holds_events: bool) -> Iterator[Finding]:
    """Compare a topic's real settings with those that the services would give it."""
    if "compact" in settings.get("cleanup.policy", ""):
        text = "it is compacted, which drops messages; set cleanup.policy=delete"
        yield Finding("error", topic.name, text)
    if holds_events:
        kept, wanted = int(settings.get("retention.ms", -1)), int(topic.settings["retention.ms"])
        if 0 <= kept < wanted:
            text = (
                f"it keeps events for {kept / _HOUR_MS:g} h, which has to outlast a window and "
                f"any outage; retention.ms={wanted} is advised"
            )
            yield Finding("warning", topic.name, text)
        if int(settings.get("retention.bytes", -1)) >= 0:
            text = "retention.bytes is set, so a burst can push out events that are still needed"
            yield Finding("warning", topic.name, text)
    elif (largest := int(settings.get("max.message.bytes", MESSAGE_BYTES))) < MESSAGE_BYTES:
        text = f"max.message.bytes is {largest}; the services need Kafka's default of 1 MiB"
        yield Finding("error", topic.name, text)
