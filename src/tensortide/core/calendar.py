"""Tumbling windows in a time zone. Times are int64 Unix microseconds, or plain time steps."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from tensortide.errors import InputError

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
MAX_STEP = 2**53

_LENGTHS = {"ms": 1000, "s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY, "w": 7 * DAY}
_MONTHS = {"mo": 1, "y": 12}
_MEAN_MONTH = 2_629_746 * SECOND
_LONGEST = 1200 * _MEAN_MONTH
_FIRST_MONDAY = 4 * DAY
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def microseconds(moment: datetime) -> int:
    """The Unix time of a datetime that has a zone."""
    return (moment - _EPOCH) // _MICROSECOND


# Two of the longest windows inside what datetime can hold.
EARLIEST = microseconds(datetime(300, 1, 1, tzinfo=UTC))
LATEST = microseconds(datetime(9700, 1, 1, tzinfo=UTC))


class Calendar:
    """Windows longer than an hour follow the wall clock, so a day may have 23 or 25 hours.

    Weeks start on Monday. A window without a unit, such as "1", counts integer time steps.
    """

    def __init__(self, window: str, timezone: str = "UTC") -> None:
        match = re.fullmatch(r"([1-9][0-9]{0,11}) ?(ms|s|m|h|d|w|mo|y|)", window)
        if not match:
            raise InputError(
                f"window {window!r} is not a whole number with one of the units ms, s, m, h, d, "
                "w, mo and y, such as 15m or 1d"
            )
        self.window = window
        count, self.unit = int(match[1]), match[2]
        self.counts_steps = not self.unit
        self.months = count * _MONTHS.get(self.unit, 0)
        self.length = self.months * _MEAN_MONTH or count * _LENGTHS.get(self.unit, 1)
        """Of a typical window."""
        if self.length > _LONGEST:
            raise InputError(f"window {window!r} is longer than 100 years")
        try:
            self.zone = ZoneInfo(timezone)
        except (KeyError, ValueError, OSError):
            raise InputError(
                f"timezone {timezone!r} is not a name such as UTC or America/New_York"
            ) from None
        self._wall_origin = _FIRST_MONDAY if self.unit == "w" else 0
        offset = (self.zone.utcoffset(datetime(2020, 1, 1)) or timedelta()) // _MICROSECOND
        self._origin = 0 if self.counts_steps else self._wall_origin - offset
        self._even = (
            self.counts_steps or self.length <= HOUR or (timezone == "UTC" and not self.months)
        )

    def start(self, time: int) -> int:
        """The start of the window that holds `time`."""
        return self.start_at(self.position(time))

    def end(self, time: int) -> int:
        """The start of the window after the one that holds `time`."""
        return self.start_at(self.position(time) + 1)

    def starts(self, times: np.ndarray) -> np.ndarray:
        """`start` of each time, at a cost that ignores the empty windows between them."""
        if self._even:
            starts = times - self._origin
            starts //= self.length
            starts *= self.length
            starts += self._origin
            return starts
        is_sorted = not (times[1:] < times[:-1]).any()
        ordered, bounds, edges = times if is_sorted else np.sort(times), [0], []
        while bounds[-1] < len(ordered):
            number = self.position(int(ordered[bounds[-1]]))
            edges.append(self.start_at(number))
            bounds.append(int(ordered.searchsorted(self.start_at(number + 1))))
        starts = np.array(edges, np.int64)
        if is_sorted:
            return starts.repeat(np.diff(bounds))
        return starts[starts.searchsorted(times, side="right") - 1]

    def local(self, time: int) -> datetime:
        """A time on the wall clock. It has no meaning for time steps."""
        return (_EPOCH + int(time) * _MICROSECOND).astimezone(self.zone)

    def label(self, start: int) -> str:
        """A window's name in ISO 8601, as short as its unit allows; or the step's number."""
        if self.counts_steps:
            return str(start)
        if self.unit in ("d", "w", "mo", "y"):
            return self.local(start).date().isoformat()[: {"y": 4, "mo": 7}.get(self.unit)]
        return self.local(start).isoformat()

    def positions(self, times: np.ndarray) -> np.ndarray:
        """`position` of each time."""
        if self._even:
            return (times - self._origin) // self.length
        distinct, places = np.unique(times, return_inverse=True)
        return np.array([self.position(time) for time in distinct.tolist()], np.int64)[places]

    def position(self, time: int) -> int:
        """The number of the window that holds `time`. Empty windows have numbers too."""
        number = (int(time) - self._origin) // self.length
        while self.start_at(number) > time:
            number -= 1
        while self.start_at(number + 1) <= time:
            number += 1
        return number

    def start_at(self, number: int) -> int:
        """The start of the window at a position."""
        if self._even:
            return self._origin + number * self.length
        if self.months:
            years, month = divmod(number * self.months, 12)
            wall = datetime(1970 + years, month + 1, 1)
        else:
            wall = _EPOCH + (self._wall_origin + number * self.length) * _MICROSECOND
        return microseconds(wall.replace(tzinfo=self.zone))
