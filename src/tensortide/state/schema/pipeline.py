"""What the services store with each commit: where in the events topic to go on."""

import msgspec

from tensortide.state.keys import ValueKey

NEVER = -(2**63)


class Cursor(msgspec.Struct, frozen=True):
    """One partition's place."""

    replay: int = 0
    """The first offset whose event is not applied yet."""
    read: int = 0
    """Before this offset, rejects are counted."""
    open: int = NEVER
    """The oldest window that the partition held open at `replay`."""
    cut: int = 0
    """Before this offset, the events of closed windows are applied. From it on, none is."""


class Refusal(msgspec.Struct, frozen=True):
    """A batch that the model could not learn, which the partitioner has to dead-letter."""

    batch: int
    reason: str


class Checkpoint(msgspec.Struct, frozen=True):
    commit: str
    """Names the whole history up to here."""
    cluster: str = ""
    closed: int = NEVER
    """The latest batch closed."""
    cursors: list[Cursor] = []
    refusal: Refusal | None = None
    waiting: int = 0
    """The events in open batches, all of which a replay has to find again."""


CHECKPOINT = ValueKey("pipeline", Checkpoint)
"""Absent from a model that no service has written."""
APPLIED_AT = ValueKey("applied_at", float)
"""When the aggregator last learnt a window, in Unix seconds."""
