"""What a model is and how much it has learnt."""

from typing import Any

import msgspec

from tensortide.state import State
from tensortide.state.id_rows import reused_count
from tensortide.state.schema.erasure import FREED
from tensortide.state.schema.events import COUNTS, EVENTS, WINDOWS, mode_names, newest_start
from tensortide.state.schema.model import FACTOR, SETTINGS, TIME_POSITIONS
from tensortide.state.schema.pipeline import CHECKPOINT, Checkpoint, Waiting
from tensortide.store.layout import Catalog

PARTS = (WINDOWS.part, TIME_POSITIONS.part)

_STEPS = {"window": "1", "timezone": "UTC", "time_format": None}


class Status(msgspec.Struct):
    """What a model has learnt so far, from `Client.status`."""

    version: int | None
    """The number of commits to Redis; None for a file."""
    events: int | None
    """Applied. The three counts of events are None for a model fitted to indices."""
    rejected: int | None
    """Events that could not be read or applied."""
    late: int | None
    """Events that were applied after their window had closed."""
    windows: int
    """The number of windows learnt."""
    latest_window: str | None
    """The name of the latest of them."""
    modes: list[str]
    """The name of each mode, with time last."""
    shape: list[int]
    """The size of each mode."""
    settings: dict[str, Any]
    """The arguments of `StreamingCP`, by name."""
    time: dict[str, Any]
    """The window, timezone and time_format of [events]."""
    waiting: Waiting | None = None
    """How many `events` the services have read and not learnt, their `oldest_window`, and the
    `reason` why it is open."""
    gap: str | None = None
    """What Kafka has lost, if that has stopped the services."""


def find_status(state: State, catalog: Catalog, version: int | None) -> Status:
    """`catalog` has the sizes of all tables, which `state` need not hold."""
    names, events, counts = mode_names(state), EVENTS.get(state, None), COUNTS.get(state, None)
    latest, checkpoint = None, CHECKPOINT.get(state, Checkpoint(""))
    shape = [
        catalog.size(FACTOR.at(mode=n)) - catalog.size(FREED.at(mode=n)) + reused_count(state, n)
        for n in range(len(names))
    ]
    if events and catalog.size(WINDOWS):
        latest = events.calendar().label(newest_start(state))
    return Status(
        version=version,
        events=counts.events if counts else None,
        rejected=counts.rejected if counts else None,
        late=counts.late if counts else None,
        windows=counts.windows if counts else (shape[-1] if shape else 0),
        latest_window=latest,
        modes=names,
        shape=shape,
        settings=msgspec.to_builtins(SETTINGS.get(state)),
        time={key: getattr(events, key) for key in _STEPS} if events else dict(_STEPS),
        waiting=checkpoint.waiting,
        gap=checkpoint.loss,
    )
