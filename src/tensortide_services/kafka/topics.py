"""The topics of one model."""

from typing import NamedTuple

from tensortide.config.root import Config

SCRATCH_SECONDS = 600
"""How long Kafka keeps internal messages."""

_DAY_MS = 86_400_000
_EVENT_PARTITIONS = 4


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
