"""Columns of times, however they are spelled, as the calendar's integers."""

import numpy as np
import polars as pl

from tensortide.config.events import UNIX_UNITS
from tensortide.errors import InputError
from tensortide.events.calendar import EARLIEST, HOUR, LATEST, MAX_STEP, Calendar

NO_TIME = np.iinfo(np.int64).min

_ISO_PATTERNS = (
    *(
        f"%Y-%m-%d{separator}{clock}{zone}"
        for clock in ("%H:%M:%S", "%H:%M:%S%.f", "%H:%M")
        for separator in "T "
        for zone in ("Z", "", "%#z")
    ),
    "%Y-%m-%d",
    "%Y-%m",
    "%Y%m%dT%H%M%S%.f%#z",
    "%Y%m%dT%H%M%S%.f",
)
_ISO_SHAPE = r"^\d{4}(-\d|\d{4}T)"
# Read in the next larger unit, each of these would lie past the year 5000.
_UNIT_BOUNDS = np.array([1e11, 1e14, 1e17])


class TimeReader:
    """Without a `time_format`, reads ISO 8601 and Unix numbers, whose size tells their unit.

    A time without an offset is on the calendar's wall clock.
    """

    def __init__(self, calendar: Calendar, time_format: str | None) -> None:
        self.calendar = calendar
        self._unit = UNIX_UNITS.get(time_format or "")
        self._pattern = None if self._unit else time_format
        self._iso_patterns = list(_ISO_PATTERNS)
        self.wanted = f"a time in the format {time_format}"
        if calendar.counts_steps:
            self.wanted = "a whole time step; for times, give the window a unit, such as 1d"
        elif not time_format:
            self.wanted = "an ISO 8601 time or a Unix time"

    def read(self, column: pl.Series) -> np.ndarray:
        """int64, with NO_TIME for what cannot be read."""
        column = plain_column(column)
        if self.calendar.counts_steps:
            steps = _as_numbers(column).cast(pl.Float64).to_numpy()
            whole = (np.abs(steps) <= MAX_STEP) & (steps == np.floor(steps))
            return np.where(whole, steps, NO_TIME).astype(np.int64)
        if column.dtype in (pl.Datetime, pl.Date):
            times = self._from_datetimes(column)
        elif self._pattern:
            times = self._from_pattern(column.cast(pl.String).str.strip_chars(), self._pattern)
        elif column.dtype == pl.String:
            times = self._from_text(column)
        else:
            times = self._from_numbers(_as_numbers(column))
        return np.where((times >= EARLIEST) & (times < LATEST), times, NO_TIME)

    def write(self, times: np.ndarray) -> pl.Series:
        """A column that `read` turns into `times`."""
        if self.calendar.counts_steps:
            return pl.Series(times)
        if self._unit:
            return pl.Series(times / self._unit)
        if self._pattern:
            return self.wall_clock(times).dt.strftime(self._pattern)
        return pl.Series(times).cast(pl.Datetime("us", "UTC"))

    def wall_clock(self, times: np.ndarray) -> pl.Series:
        moments = pl.Series(np.maximum(times, EARLIEST)).cast(pl.Datetime("us", "UTC"))
        return moments.dt.convert_time_zone(self.calendar.zone.key)

    def _from_text(self, column: pl.Series) -> np.ndarray:
        """Starts with the spelling that last served, so that a uniform column takes one pass."""
        if not column.head(1).str.contains(_ISO_SHAPE).any():
            times = self._from_numbers(_as_numbers(column))
        else:
            times = self._from_pattern(column, self._iso_patterns[0], probe=True)
        left = np.flatnonzero(times == NO_TIME)
        if not len(left):
            return times
        texts = column[left].str.strip_chars().str.to_uppercase().str.replace(r" ?UTC$", "Z")
        texts = texts.str.replace(r"(:\d\d),(\d)", "$1.$2")
        times[left] = self._from_numbers(_as_numbers(texts))
        shaped = texts.str.contains(_ISO_SHAPE).fill_null(False)
        left, texts = left[shaped.to_numpy()], texts.filter(shaped)
        for probe in (True, False):
            for pattern in list(self._iso_patterns):
                if not len(left):
                    return times
                times[left] = found = self._from_pattern(texts, pattern, probe)
                unread = found == NO_TIME
                if 2 * (len(left) - unread.sum()) > len(column):
                    self._iso_patterns.sort(key=pattern.__ne__)
                if not unread.all():
                    left, texts = left[unread], texts.filter(unread)
        return times

    def _from_pattern(self, texts: pl.Series, pattern: str, probe: bool = False) -> np.ndarray:
        """With `probe`, gives up at once unless the first text fits."""
        if probe and len(texts) > 1000 and self._from_pattern(texts[:1], pattern)[0] == NO_TIME:
            return np.full(len(texts), NO_TIME)
        try:
            moments = texts.str.to_datetime(pattern, time_unit="us", strict=False)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"time_format {pattern!r}: {str(error).splitlines()[0]}") from None
        return _integers(moments) if pattern.endswith("Z") else self._from_datetimes(moments)

    def _from_datetimes(self, column: pl.Series) -> np.ndarray:
        zone = self.calendar.zone.key
        if column.dtype == pl.Date:
            column = column.cast(pl.Datetime("us"), strict=False)
        if getattr(column.dtype, "time_zone", None) or zone == "UTC":
            return _integers(column)
        wall = _integers(column)
        times = _localize(wall, zone)
        # A time that the clocks skipped is read with the offset from before the change.
        for shift in (HOUR, 24 * HOUR):
            skipped = (times == NO_TIME) & (wall >= EARLIEST) & (wall < LATEST)
            if skipped.any():
                earlier = _localize(wall[skipped] - shift, zone)
                times[skipped] = np.where(earlier == NO_TIME, NO_TIME, earlier + shift)
        return times

    def _from_numbers(self, column: pl.Series) -> np.ndarray:
        numbers = column.cast(pl.Float64).to_numpy()
        sizes = np.abs(numbers)
        scale: float | np.ndarray = self._unit or 1e6
        if not self._unit and (sizes >= _UNIT_BOUNDS[0]).any():
            scale = np.array([*UNIX_UNITS.values()])[_UNIT_BOUNDS.searchsorted(sizes, "right")]
        with np.errstate(over="ignore"):
            scaled = np.rint(numbers * scale)
        times = np.where(np.abs(scaled) < LATEST, scaled, NO_TIME).astype(np.int64)
        if self.calendar.unit == "y" and not self._unit:
            years = np.flatnonzero((numbers >= 1000) & (numbers <= 9999))
            times[years] = self._from_pattern(
                pl.Series(numbers[years].astype(int)).cast(pl.String), "%Y"
            )
        return times


def plain_column(column: pl.Series) -> pl.Series:
    """A column that can be cast to text. Lists, structs and the like become null."""
    if column.dtype in (pl.Categorical, pl.Enum):
        return column.cast(pl.String)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
        return pl.Series(dtype=pl.String).clear(len(column))
    return column


def _as_numbers(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column.cast(pl.Float64, strict=False)
    return column if column.dtype.is_numeric() else pl.Series(dtype=pl.Float64).clear(len(column))


def _localize(wall: np.ndarray, zone: str) -> np.ndarray:
    usable = pl.Series(wall).set(pl.Series((wall < EARLIEST) | (wall >= LATEST)), None)
    moments = usable.cast(pl.Datetime("us"))
    return _integers(moments.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null"))


def _integers(moments: pl.Series) -> np.ndarray:
    return moments.dt.epoch("us").fill_null(NO_TIME).to_numpy(writable=True)
