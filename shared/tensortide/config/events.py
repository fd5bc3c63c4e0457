"""The [events] table: how to read the user's events."""

import msgspec

from tensortide.settings import Missing


class EventsConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    modes: list[str]
    time: str
    window: str
    timezone: str = "UTC"
    value: str | None = None
    missing: Missing | None = None
