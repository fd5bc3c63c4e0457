"""The topics of one model."""

from typing import NamedTuple

from tensortide.config.root import Config
from tensortide.ingest.mapping.plan import RecordMapping

SCRATCH_SECONDS = 600
"""How long Kafka keeps internal messages."""

GROUPS = ("partitioner", "workers", "aggregator", "reader")
"""The services' consumer groups, each after NAME and a dot."""

_DAY_MS = 86_400_000
_EVENT_PARTITIONS = 4


class Topic(NamedTuple):
    name: str
    partitions: int
    settings: dict[str, str]
    is_ours: bool = True
    """A topic that `[events] topics` names is never created or altered."""


class Topics(NamedTuple):
    events: Topic
    """The first of the source topics."""
    dead_letters: Topic
    anomalies: Topic
    erasures: Topic
    windows: Topic
    """What a round has for all workers alike."""
    work: Topic
    """Events and requests, to the workers."""
    partials: Topic
    """Their answers and the partitioners' reports, to the aggregator."""


def all_topics(config: Config) -> list[Topic]:
    return [*source_topics(config), *required_topics(config)[1:]]


def source_topics(config: Config) -> list[Topic]:
    # A restart reads the open window again, so the events must outlive it by far.
    retention = max(7 * _DAY_MS, 4 * config.events.calendar().length // 1000)
    # Kafka ages a message by its timestamp, which a backfill may set far in the past.
    stamped_by = "LogAppendTime"
    if "$timestamp" in RecordMapping(config.events).inputs:
        retention, stamped_by = -1, "CreateTime"
    settings = {
        "cleanup.policy": "delete",
        "retention.ms": str(retention),
        "message.timestamp.type": stamped_by,
    }
    is_ours = not config.events.topics
    return [Topic(name, _EVENT_PARTITIONS, settings, is_ours) for name in config.source_topics]


def required_topics(config: Config) -> Topics:
    def topic(suffix: str, partitions: int, settings: dict[str, int]) -> Topic:
        texts = {key: str(value) for key, value in settings.items()}
        return Topic(f"{config.name}.{suffix}", partitions, {"cleanup.policy": "delete", **texts})

    lasting = {"retention.ms": 30 * _DAY_MS}
    scratch = {"retention.ms": 1000 * SCRATCH_SECONDS, "segment.ms": 1000 * SCRATCH_SECONDS}
    return Topics(
        source_topics(config)[0],
        topic("dead-letters", 1, lasting),
        topic("anomalies", 1, lasting),
        topic("erasures", 1, {"retention.ms": -1}),
        topic("windows", 1, scratch),
        topic("work", config.pipeline.max_workers, scratch),
        topic("partials", config.pipeline.max_workers, scratch),
    )
