"""Whether a topic that exists is as safe as one that the services would create."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tensortide_services.check.finding import Finding
from tensortide_services.kafka.creation import SAFE_REPLICAS
from tensortide_services.kafka.topics import Topic
from tensortide_services.protocol.chunks import MESSAGE_BYTES

_HOUR_MS = 3_600_000


class TopicShape(NamedTuple):
    partitions: int
    replicas: int
    """Of the partition with the fewest."""
    brokers: int


def judge_shape(
    topic: Topic, shape: TopicShape, settings: Mapping[str, str], holds_events: bool
) -> Iterator[Finding]:
    if shape.replicas == 1 < shape.brokers:
        harm = "loses events" if holds_events else "stops the services"
        advised = min(shape.brokers, SAFE_REPLICAS)
        text = f"it has one replica, so the loss of a broker {harm}; give it {advised}"
        yield Finding("error", topic.name, text)
    elif shape.replicas >= SAFE_REPLICAS and settings.get("min.insync.replicas") == "1":
        text = "a write may be on one broker only, and be lost with it; set min.insync.replicas=2"
        yield Finding("warning", topic.name, text)
    if topic.is_ours and shape.partitions == 1 < topic.partitions:
        text = (
            "it has one partition, as when the broker creates a topic by itself, so one process "
            f"reads it all; the services would give it {topic.partitions}"
        )
        yield Finding("warning", topic.name, text)


def judge_topic(topic: Topic, settings: Mapping[str, str], holds_events: bool) -> Iterator[Finding]:
    """Compare a topic's real settings with those that the services would give it."""
    if "compact" in settings.get("cleanup.policy", ""):
        text = "it is compacted, which drops messages; set cleanup.policy=delete"
        yield Finding("error", topic.name, text)
    if holds_events:
        yield from _judge_retention(topic, settings)
    elif (largest := int(settings.get("max.message.bytes", MESSAGE_BYTES))) < MESSAGE_BYTES:
        text = f"max.message.bytes is {largest}; the services need Kafka's default of 1 MiB"
        yield Finding("error", topic.name, text)


def _judge_retention(topic: Topic, settings: Mapping[str, str]) -> Iterator[Finding]:
    kept, wanted = int(settings.get("retention.ms", -1)), int(topic.settings["retention.ms"])
    if 0 <= kept < wanted:
        text = (
            f"it keeps events for {kept / _HOUR_MS:g} h, which has to outlast a window and "
            f"any outage; retention.ms={wanted} is advised"
        )
        yield Finding("warning", topic.name, text)
    if kept >= 0 and settings.get("message.timestamp.type") == "CreateTime":
        remedy = "retention.ms=-1" if wanted < 0 else "message.timestamp.type=LogAppendTime"
        text = (
            "messages age by their senders' timestamps, so a backfill stamped more than "
            f"{kept / _HOUR_MS:g} h ago is deleted before it is read; set {remedy}"
        )
        yield Finding("warning", topic.name, text)
    if int(settings.get("retention.bytes", -1)) >= 0:
        text = "retention.bytes is set, so a burst can push out events that are still needed"
        yield Finding("warning", topic.name, text)
