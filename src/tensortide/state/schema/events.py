"""What a model of events stores besides its factors: how they are read, and its windows."""

import msgspec

from tensortide.config.events import EventsConfig
from tensortide.core.calendar import Calendar
from tensortide.state.keys import HasMeta, Rows, TableKey, ValueKey
from tensortide.state.schema.model import ORDER


class Counts(msgspec.Struct):
    events: int = 0
    """Applied, the late ones included."""
    rejected: int = 0
    late: int = 0
    windows: int = 0


EVENTS = ValueKey("events", EventsConfig)
"""Absent from a model that was made from indices."""
COUNTS = ValueKey("counts", Counts)
WINDOWS = TableKey("windows", Rows.OF_TIME)
"""The start of each time row's window."""
RETIRED_START = ValueKey("retired_start", int)
"""The start of the latest window that is no longer retained."""


def calendar_of(model: HasMeta) -> Calendar:
    """A model that was fitted to indices counts time steps."""
    events = EVENTS.get(model, None)
    return events.calendar() if events else Calendar("1")


def mode_names(model: HasMeta) -> list[str]:
    """Time comes last. A model that was fitted to indices has modes "0", "1" and so on."""
    if events := EVENTS.get(model, None):
        return [*events.modes, events.time]
    return [str(mode) for mode in range(ORDER.get(model, 0))]
