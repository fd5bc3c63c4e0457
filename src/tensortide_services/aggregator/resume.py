"""Checking that the source topics are the logs of the checkpoint, and hold all that it needs."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from tensortide.state.schema.pipeline import Checkpoint, Cursor, Position
from tensortide_services.kafka.sources import Log
from tensortide_services.protocol.ranges import Range

_ADVICE = (
    "To go on with the events that are left, start a partitioner once with --skip-gap. To lose "
    "none, restore a back-up that reaches them, or send them again under a new name"
)


class Resumption(NamedTuple):
    """Where to go on, with any gaps skipped."""

    cursors: list[Cursor]
    """Those with a loss have to be stored, since the log will grow over the signs of it."""
    sources: list[int]
    """The cursors whose partitions are read."""
    waiting: list[Range]
    gaps: list[str]


def gap_message(gaps: list[str]) -> str:
    return f"there is a gap in the events: {'; '.join(dict.fromkeys(gaps))}. {_ADVICE}"


def has_the_topics(checkpoint: Checkpoint, cluster: str, logs: list[Log]) -> bool:
    """Whether the model has read any of these logs."""
    ids = {log.topic_id for log in logs}
    return any(
        c.topic_id in ids if c.topic_id else checkpoint.cluster == cluster
        for c in checkpoint.cursors
    )


def gaps_without_a_model(logs: list[Log], origins: Collection[str]) -> list[str]:
    """`origins` are what the partitioners last told Kafka of a model that Redis does not hold."""
    if "inherited" in origins:
        return ["Redis has lost the model, which had history from `restore` or from a lost log"]
    if set(origins) - {"none"} and any(log.held.start for log in logs):
        return ["Redis has lost the model, and Kafka no longer has the first events"]
    return []


def removed_strays(checkpoint: Checkpoint, waiting: list[Range], logs: list[Log]) -> list[Range]:
    """They are no gap, since a stray may cost only itself."""
    return [
        each
        for each in waiting
        if each.oldest > checkpoint.horizon
        and each.first < held_of(checkpoint.cursors[each.source], logs).start
    ]


def held_of(cursor: Cursor, logs: list[Log]) -> range:
    """The offsets that Kafka still has of the cursor's log."""
    place = cursor.topic_id, cursor.partition
    return next((log.held for log in logs if (log.topic_id, log.partition) == place), range(0))


def resume(cursors: list[Cursor], waiting: list[Range], logs: list[Log]) -> Resumption:
    by_place = {(log.topic, log.partition): log for log in logs}
    topic_ids = {log.topic: log.topic_id for log in logs}
    known = {(cursor.topic, cursor.partition) for cursor in cursors}
    read_before = {c.topic for c in cursors if topic_ids.get(c.topic) == c.topic_id}
    added = [
        # A partition that was added to a known topic has to be whole.
        Cursor(*log[:3], Position(0 if log.topic in read_before else log.held.start))
        for log in logs
        if (log.topic, log.partition) not in known
    ]
    result = Resumption([], [], [], [])
    if cursors and not any(cursor.topic in topic_ids for cursor in cursors):
        result.gaps.append(
            f"the model's offsets are those of {cursors[0].topic}, which is not read"
        )
    by_source: dict[int, list[Range]] = {}
    for each in waiting:
        by_source.setdefault(each.source, []).append(each)

    for source, stored in enumerate(cursors + added):
        cursor, ranges = stored, by_source.get(source, [])
        log = by_place.get((cursor.topic, cursor.partition))
        if topic_ids.get(cursor.topic, cursor.topic_id) != cursor.topic_id:
            result.gaps.append(
                f"{cursor.topic} is not the topic that the model has read: it was made anew, or "
                "this is another Kafka cluster"
            )
            start = Position(log.held.start if log else 0)
            cursor, ranges = (
                Cursor(cursor.topic, topic_ids[cursor.topic], cursor.partition, start),
                [],
            )
        if log:
            cursor, ranges = _within(log, cursor, ranges, result.gaps)
            result.sources.append(source)
            result.waiting.extend(ranges)
        elif ranges:
            result.gaps.append(f"events of {cursor.topic}, which is not read, wait in open windows")
        result.cursors.append(cursor)
    return result


def name_cursors(
    checkpoint: Checkpoint, cluster: str, topic: str, logs: list[Log], was_read: bool
) -> list[Cursor]:
    """Format 1 stored no topic. It is `topic` if this is the same cluster and the partitioners'
    group has offsets there, which go when a topic is deleted."""
    topic_id = next((log.topic_id for log in logs if log.topic == topic), "")
    is_same = checkpoint.cluster == cluster and was_read
    return [
        replace(cursor, topic=topic, topic_id=topic_id if is_same else "unknown")
        if not cursor.topic
        else cursor
        for cursor in checkpoint.cursors
    ]


def rewritten(cursor: Cursor, offset: int) -> Cursor:
    loss = (
        f"{_name(cursor)} has another message at offset {offset} than was read, so it was truncated"
    )
    return replace(cursor, position=replace(cursor.position, last_message=None), loss=loss)


def _within(
    log: Log, cursor: Cursor, ranges: list[Range], gaps: list[str]
) -> tuple[Cursor, list[Range]]:
    position, held = cursor.position, log.held
    if position.offset > held.stop:
        loss = (
            f"{_name(cursor)} ended at offset {held.stop} though the model had read to "
            f"{position.offset}, so it was truncated"
        )
        position = Position(held.stop, None, position.watermark)
        cursor = replace(cursor, loss=loss)
    if cursor.loss:
        gaps.append(cursor.loss)
    needed = min([position.offset, *(each.first for each in ranges)])
    if needed < held.start:
        gaps.append(
            f"retention has removed offsets {needed} to {held.start - 1} of {_name(cursor)} before "
            "they were applied"
        )
        position = replace(position, offset=max(position.offset, held.start))
    if position.last_message and position.last_message[0] < held.start:
        position = replace(position, last_message=None)
    clipped = (
        each._replace(first=max(each.first, held.start), last=min(each.last, position.offset - 1))
        for each in ranges
    )
    return replace(cursor, position=position), [each for each in clipped if each.first <= each.last]


def _name(cursor: Cursor) -> str:
    return f"partition {cursor.partition} of {cursor.topic}"
