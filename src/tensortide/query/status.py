"""What a model is and how much it has learnt."""

from typing import Any

import msgspec
import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.query.modes import mode_names
from tensortide.state import State

PARTS = ("table:windows",)

_STEPS = {"window": "1", "timezone": "UTC", "time_format": None}


class Status(msgspec.Struct):
    version: int | None
    """The number of commits to Redis; None for a file."""
    events: int | None
    """Applied. The three counts of events are None for a model fitted to indices."""
    rejected: int | None
    late: int | None
    windows: int
    latest_window: str | None
    modes: list[str]
    shape: list[int]
    settings: dict[str, Any]
    time: dict[str, Any]
    """The window, timezone and time_format of [events]."""


def find_status(state: State, sizes: dict[str, int], version: int | None) -> Status:
    """`sizes` are those of all tables, which `state` need not hold."""
    meta, names = state.meta, mode_names(state.meta)
    shape = [sizes.get(f"factor/{mode}", 0) for mode in range(len(names))]
    counts = meta.get("counts", {"windows": shape[-1] if shape else 0})
    table = meta.get("events", _STEPS)
    time, latest = {key: table[key] for key in _STEPS}, None
    if sizes.get("windows"):
        latest = Calendar.of(meta).label(int(np.max(state.tables["windows"].data)))
    events, rejected, late = (counts.get(name) for name in ("events", "rejected", "late"))
    return Status(
        version,
        events,
        rejected,
        late,
        counts["windows"],
        latest,
        names,
        shape,
        dict(meta["settings"]),
        time,
    )
