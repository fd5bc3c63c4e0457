"""Whether Kafka can be reached, has or would create safe topics, and lets this user use them."""

from collections.abc import Iterator

from confluent_kafka import KafkaException
from confluent_kafka.admin import AclOperation, AdminClient, ClusterMetadata

from tensortide.config.root import Config
from tensortide.errors import TensortideError
from tensortide_services.check.finding import Finding
from tensortide_services.check.topics import TopicShape, judge_shape, judge_topic
from tensortide_services.kafka.brokers import Brokers
from tensortide_services.kafka.clients import client_settings, new_consumer
from tensortide_services.kafka.cluster import brokers_of, why_missing
from tensortide_services.kafka.topics import GROUPS, Topic, all_topics, required_topics

TIMEOUT_SECONDS = 5.0


def read_metadata(config: Config) -> ClusterMetadata:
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
    brokers = brokers_of(metadata)
    if brokers.warning:
        yield Finding("warning", "Kafka", brokers.warning)
    else:
        count = len(metadata.brokers)
        yield Finding("ok", "Kafka", f"cluster {metadata.cluster_id}, brokers: {count}")

    required = all_topics(config)
    for topic in required:
        if found := metadata.topics.get(topic.name):
            if error := found.error or next((p.error for p in found.partitions.values()), None):
                yield Finding("error", topic.name, error.str())
                continue
            holds_events = topic.name in config.source_topics
            replicas = min(len(partition.replicas) for partition in found.partitions.values())
            shape = TopicShape(len(found.partitions), replicas, len(metadata.brokers))
            yield Finding("ok", topic.name, f"partitions: {shape.partitions}, replicas: {replicas}")
            yield from _check_access(brokers, admin, topic, config)
            try:
                settings = brokers.topic_settings(admin, topic)
            except KafkaException as failure:
                settings, reason = {}, failure.args[0].str()
                yield Finding("warning", topic.name, f"settings not checked: {reason}")
            yield from judge_topic(topic, settings, holds_events)
            if not brokers.warning:
                yield from judge_shape(topic, shape, settings, holds_events)

    missing = [topic for topic in required if topic.name not in metadata.topics]
    yield from (Finding("error", t.name, why_missing(t)) for t in missing if not t.is_ours)
    if missing := [topic for topic in missing if topic.is_ours]:
        try:
            brokers.create_topics(admin, missing, validate_only=True)
            names = ", ".join(topic.name for topic in missing)
            yield Finding("ok", "Topics", f"the services will create {names}")
        except TensortideError as refusal:
            yield Finding("error", "Topics", str(refusal))

    groups = [f"{config.name}.{group}" for group in GROUPS]
    if denied := [group for group in groups if not brokers.may_use_group(admin, group)]:
        yield Finding("error", "Groups", f"this user lacks Read on {', '.join(denied)}")


def _check_access(
    brokers: Brokers, admin: AdminClient, topic: Topic, config: Config
) -> Iterator[Finding]:
    needed = {AclOperation.READ, AclOperation.WRITE}
    if not topic.is_ours:
        needed = {AclOperation.READ}
    elif topic.name == required_topics(config).anomalies.name:
        needed = {AclOperation.WRITE}
    denied = brokers.denied_on_topic(admin, topic.name, needed)
    if denied == {AclOperation.WRITE} and topic.name in config.source_topics:
        yield Finding("warning", topic.name, "this user lacks Write, which only `produce` needs")
    elif denied:
        names = " and ".join(sorted(operation.name.title() for operation in denied))
        yield Finding("error", topic.name, f"this user lacks {names}")
