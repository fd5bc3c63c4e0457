"""The part of a commit that says where in the events topic to go on."""

from typing import Any

import msgspec

from tensortide.config.root import Config
from tensortide.errors import InputError
from tensortide.state.compatibility import check_compatible
from tensortide.store.layout import Head

META_KEY = "pipeline"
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


class RestartPoint(msgspec.Struct, frozen=True):
    commit: str
    """Names the whole history up to here."""
    cluster: str = ""
    closed: int = NEVER
    """The latest batch closed."""
    cursors: list[Cursor] = []
    refusal: Refusal | None = None
    waiting: int = 0
    """The events in open batches, all of which a replay has to find again."""


def restart_point(meta: dict[str, Any] | None) -> RestartPoint:
    """That of a stored model. One that no service has written starts at the earliest events."""
    if meta is None or META_KEY not in meta:
        return RestartPoint(f"origin-{meta['counts']['events'] if meta else 0}")
    return msgspec.convert(meta[META_KEY], RestartPoint)


def stored_commit(config: Config, head: Head | None) -> str:
    """The commit from which a service with these settings would go on."""
    return restart_point(head.meta if head and can_continue(config, head.meta) else None).commit


def can_continue(config: Config, meta: dict[str, Any]) -> bool:
    """Raises if the model has other settings, unless it has learnt nothing and so may be replaced.

    That lets a field's name or the time format be mended, and the rejected events be read again.
    """
    try:
        check_compatible(config, meta)
    except InputError:
        if meta["batches"]:
            raise
        return False
    return meta["batches"] > 0 or meta["events"]["time_format"] == config.events.time_format
