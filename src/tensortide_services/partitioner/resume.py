"""Checking that the events topic still holds everything from the checkpoint on."""

import logging

from tensortide.errors import TensortideError
from tensortide.state.schema.pipeline import Checkpoint, Cursor

log = logging.getLogger(__name__)


def resume_cursors(
    checkpoint: Checkpoint, cluster: str, held: list[range], was_read: bool, skip_gap: bool
) -> list[Cursor]:
    """Where to read each partition, given the offsets that it holds.

    `was_read` says that Kafka remembers a partitioner of this model although Redis has no model.
    """
    earliest = [Cursor(offsets.start, offsets.start) for offsets in held]
    cursors, gaps = list(earliest), []
    if not checkpoint.cursors:
        if was_read and any(offsets.start for offsets in held):
            gaps.append("Redis has lost the model, and Kafka no longer has the first events")
    elif checkpoint.cluster != cluster or len(checkpoint.cursors) > len(held):
        gaps.append("the model's offsets are those of another Kafka cluster or topic")
    else:
        added = [Cursor()] * (len(held) - len(checkpoint.cursors))
        for number, (cursor, offsets) in enumerate(
            zip(checkpoint.cursors + added, held, strict=True)
        ):
            if cursor.read > offsets.stop:
                gaps.append(
                    f"partition {number} ends at offset {offsets.stop} though the model has read "
                    f"to {cursor.read}, so it was truncated or made anew"
                )
            elif cursor.replay < offsets.start:
                gaps.append(
                    f"retention has removed offsets {cursor.replay} to {offsets.start - 1} of "
                    f"partition {number} before they were applied"
                )
                read = max(offsets.start, cursor.read)
                cursors[number] = Cursor(offsets.start, read, cursor.open, cursor.cut)
            else:
                cursors[number] = cursor
    if gaps and not skip_gap:
        raise TensortideError(
            f"there is a gap in the events: {'; '.join(gaps)}. To go on from the earliest events "
            "that are left, start the partitioner once with --skip-gap. To lose none, restore a "
            "back-up that reaches them, or send them again under a new name"
        )
    for gap in gaps:
        log.warning("skipping a gap: %s", gap)
    return cursors


def check_replay(waiting: int, found_again: int) -> None:
    """Rejects before the checkpoint get no new letter, so missing events would vanish."""
    if found_again < waiting:
        raise TensortideError(
            f"there is a gap in the events: {waiting - found_again:,} that were waiting in open "
            "windows can no longer be read. Change time_format or [schema_registry] back until "
            "those windows have closed. If the topic was compacted, or to go on without them, "
            "start the partitioner once with --skip-gap"
        )
