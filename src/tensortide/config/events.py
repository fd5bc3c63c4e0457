"""The [events] table: how to read the user's events."""

import re
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from tensortide.core.calendar import Calendar
from tensortide.core.limits import MAX_ORDER
from tensortide.core.settings import Missing
from tensortide.errors import InputError

UNIX_UNITS = {"unix-d": 864e8, "unix-s": 1e6, "unix-ms": 1e3, "unix-us": 1.0, "unix-ns": 1e-3}
"""Microseconds per unit, by `time_format`."""


class ModeSource(NamedTuple):
    """Where a mode's ids come from: a field, or its hour, weekday or month."""

    field: str
    part: str | None


class EventsConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    modes: Annotated[list[str], Meta(min_length=1, max_length=MAX_ORDER - 1)]
    time: str
    window: str
    timezone: str = "UTC"
    time_format: str | None = None
    value: str | None = None
    missing: Missing | None = None
    retention: Annotated[int, Meta(ge=1)] = 10_000
    """For how many windows, empty ones included, the services keep a time row."""
    seen: list[str] | None = None
    """The modes among which the model records which ids have occurred together."""
    topics: Annotated[list[str], Meta(min_length=1)] | None = None
    """Existing topics to read in place of NAME.events."""
    where: str | None = None
    """A condition in polars SQL. Other records are filtered out."""
    explode: str | None = None
    """A list, each element of which is an event."""
    start: str | int | None = None
    """Earlier events are filtered out."""
    fields: dict[str, str] = {}
    """Derived fields, in polars SQL."""
    expire: dict[str, str | int] = {}
    """By mode, for how long an id may be silent: a time such as "90d", or a number of windows."""

    def __post_init__(self) -> None:
        if self.calendar().counts_steps and any(mode.part for mode in self.sources):
            raise InputError("hour(), weekday() and month() need a window with a unit, such as 1d")
        if len(set(self.modes)) < len(self.modes):
            raise InputError(f"modes names one twice: {', '.join(self.modes)}")
        if self.time in self.modes:
            raise InputError(
                f"{self.time!r} is the time, which is always the last mode; leave it out of modes, "
                "or take its hour(), weekday() or month()"
            )
        if strangers := set(self.seen or ()) - set(self.modes):
            raise InputError(f"seen names {min(strangers)!r}, which is not one of the modes")
        if strangers := self.expire.keys() - self.modes:
            raise InputError(f"expire names {min(strangers)!r}, which is not one of the modes")
        for mode in self.expire:
            self._expiry_windows(mode)
        for topic in self.topics or ():
            if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
                raise InputError(f"topics: {topic!r} is not the name of a Kafka topic")
        if "" in (*self.used_fields, *self.fields, self.explode):
            raise InputError("a field's name is empty")
        if self.value and not self.missing:
            raise InputError(
                'value needs missing: "zero" if an absent cell is 0, as with counts and amounts, '
                'or "unknown" if only given cells count, as with ratings'
            )
        if self.missing == "unknown" and not self.value:
            raise InputError('missing "unknown" needs a value field, or every known cell is 1')
        if self.time_format and "%" not in self.time_format and self.time_format not in UNIX_UNITS:
            raise InputError(
                f"time_format {self.time_format!r} is neither a pattern such as %d/%m/%Y "
                f"nor one of {', '.join(UNIX_UNITS)}"
            )

    @property
    def sources(self) -> list[ModeSource]:
        return [parse_mode(mode) for mode in self.modes]

    @property
    def seen_modes(self) -> list[int]:
        """By default the first three that are fields, as each pair of modes costs memory."""
        if self.seen is None:
            return [n for n, mode in enumerate(self.sources) if not mode.part][:3]
        return [n for n, mode in enumerate(self.modes) if mode in self.seen]

    @property
    def expiry_windows(self) -> dict[int, int]:
        """`expire` by the modes' numbers, in whole windows."""
        return {n: self._expiry_windows(m) for n, m in enumerate(self.modes) if m in self.expire}

    @property
    def time_fields(self) -> list[str]:
        derived = [mode.field for mode in self.sources if mode.part]
        return list(dict.fromkeys([self.time, *derived]))

    @property
    def used_fields(self) -> list[str]:
        """The fields that make up an event, once."""
        value = [] if self.value is None else [self.value]
        return list(dict.fromkeys([*(mode.field for mode in self.sources), self.time, *value]))

    @property
    def number_fields(self) -> list[str]:
        """The fields in which a number is a quantity, and neither an id nor a date's digits."""
        digits = self.time_fields if "%" in (self.time_format or "") else []
        return [field for field in self.used_fields if field not in (*self.modes, *digits)]

    def calendar(self) -> Calendar:
        return Calendar(self.window, self.timezone)

    def _expiry_windows(self, mode: str) -> int:
        given, window = self.expire[mode], self.calendar()
        try:
            span = Calendar(str(given))
        except InputError:
            raise InputError(
                f"expire of {mode!r} is {given!r}, which is neither a time such as 90d nor a "
                "number of windows"
            ) from None
        if window.counts_steps and not span.counts_steps:
            raise InputError("expire is a number of windows where time counts steps")
        return span.length if span.counts_steps else -(-span.length // window.length)


def parse_mode(mode: str) -> ModeSource:
    derived = re.fullmatch(r"(hour|weekday|month)\((.*)\)", mode)
    return ModeSource(derived[2].strip(), derived[1]) if derived else ModeSource(mode, None)
