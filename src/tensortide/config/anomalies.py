"""The [anomalies] table: what should not alert, and for how long a change should."""

import msgspec

from tensortide.core.calendar import DAY, Calendar
from tensortide.errors import InputError

_LEAST_WINDOWS = 10
_STEPS = 200


class AnomaliesConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    accept_after: str | int | None = None
    """A length of time such as "6h", or a number of windows."""
    mute: dict[str, list[str | int]] = {}
    """By mode, the ids whose events are left out of every score."""
    ids_in_metrics: bool = False

    def check(self, modes: list[str], calendar: Calendar) -> None:
        self.accept_windows(calendar)
        if strangers := self.mute.keys() - modes:
            raise InputError(f"mute names {min(strangers)!r}, which is not one of the modes")

    def accept_windows(self, calendar: Calendar) -> int:
        """For how many windows a lasting change alerts."""
        if self.accept_after is None:
            return _STEPS if calendar.counts_steps else max(DAY // calendar.length, _LEAST_WINDOWS)
        try:
            span = Calendar(str(self.accept_after))
        except InputError:
            raise InputError(
                f"accept_after {self.accept_after!r} is neither a time such as 6h nor a number "
                "of windows"
            ) from None
        if span.counts_steps:
            return span.length
        if calendar.counts_steps:
            raise InputError("accept_after is a number of windows where time counts steps")
        return max(round(span.length / calendar.length), 1)
