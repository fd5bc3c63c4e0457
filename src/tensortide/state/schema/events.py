"""What a model of events stores besides its factors: how they are read, and its windows."""

import msgspec

from tensortide.config.events import EventsConfig
from tensortide.core.calendar import Calendar
from tensortide.state.keys import HasMeta, Rows, TableKey, ValueKey
from tensortide.state.schema.model import NEWEST_ROW, ORDER, TIME_POSITIONS
from tensortide.state.state import State


class Counts(msgspec.Struct):
    events: int = 0
    """Applied, the late ones included."""
    rejected: int = 0
    late: int = 0
    windows: int = 0


class WindowClock(msgspec.Struct):
    origin: int = 0
    """The calendar's number of the window whose place in `TIME_POSITIONS` is 0."""
    usual_events: float = 0.0
    """In a batch that moves the clock."""
    strays: int = 0
    """The events that have come far from all others since the clock last moved."""
    earliest: int = 0
    """The lowest place that a window has had."""
    longest_pause: int = 0
    """The most windows by which it is used to moving at once."""
    awaited: int = 0
    """How many more events it takes until `origin` is final."""


EVENTS = ValueKey("events", EventsConfig)
"""Absent from a model that was made from indices."""
EARLIER_SPELLINGS = ValueKey("earlier_spellings", bool)
"""Whether ids are stored as format 1 spelled them, such as 17850.0."""
COUNTS = ValueKey("counts", Counts)
WINDOWS = TableKey("windows", Rows.OF_TIME)
"""The start of each time row's window."""
RETIRED_START = ValueKey("retired_start", int)
"""The start of the latest window that is no longer retained."""
WINDOW_CLOCK = ValueKey("windows/clock", WindowClock)
READINGS = TableKey("readings", Rows.OTHER, lambda order: {n: n for n in range(order)})
"""Where a cell's latest reading counts, an int32 record for each of the newest entries: its row in
every mode, the last time row there was, and the bits of its event time and value as float64."""


def calendar_of(model: HasMeta) -> Calendar:
    """A model that was fitted to indices counts time steps."""
    events = EVENTS.get(model, None)
    return events.calendar() if events else Calendar("1")


def newest_start(state: State) -> int:
    """That of the latest window, strays aside."""
    windows, row = WINDOWS.get(state), TIME_POSITIONS.get(state).data.item(-1, NEWEST_ROW)
    return windows.data.item(row - windows.first, 0)


def mode_names(model: HasMeta) -> list[str]:
    """Time comes last. A model that was fitted to indices has modes "0", "1" and so on."""
    if events := EVENTS.get(model, None):
        return [*events.modes, events.time]
    return [str(mode) for mode in range(ORDER.get(model, 0))]
