"""What a model of events stores besides its factors: how they are read, and its windows."""

import msgspec

from tensortide.config.events import EventsConfig
from tensortide.state.keys import Rows, TableKey, ValueKey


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
