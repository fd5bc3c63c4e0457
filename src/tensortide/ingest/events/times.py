"""Columns of times, however they are spelled, as the calendar's integers."""

import re

import numpy as np
import polars as pl

from tensortide.config.events import UNIX_UNITS
from tensortide.core.calendar import EARLIEST, HOUR, LATEST, MAX_STEP, Calendar
from tensortide.errors import InputError

NO_TIME = np.iinfo(np.int64).min

_ISO = re.compile(
    r"\d{4}(?P<dash>-?)\d\d(?P=dash)\d\d"
    r"((?P<between>[T ])\d\d?(?P<colon>:?)\d\d(?P<seconds>(?P=colon)\d\d(?P<fraction>\.\d+)?)?"
    r"(?P<zone>Z| ?[-+]\d\d(:?\d\d)?)?)?",
    re.ASCII,
)
# Read in the next larger unit, each of these would lie past the year 5000.
_UNIT_BOUNDS = np.array([1e11, 1e14, 1e17])
_UNIT_SCALES = np.array([*UNIX_UNITS.values()])


class TimeReader:
    """Without a `time_format`, reads ISO 8601 and Unix numbers, whose size tells their unit.

    A time without an offset is on the calendar's wall clock.
    """

    def __init__(self, calendar: Calendar, time_format: str | None) -> None:
        self.calendar = calendar
        self._unit = UNIX_UNITS.get(time_format or "")
        self._pattern = None if self._unit else time_format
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
        if times.min(initial=0) < EARLIEST or times.max(initial=0) >= LATEST:
            times[(times < EARLIEST) | (times >= LATEST)] = NO_TIME
        return times

    def write(self, times: np.ndarray) -> pl.Series:
        """A column that `read` turns into `times`."""
        if self.calendar.counts_steps:
            return pl.Series(times)
        if self._unit:
            return pl.Series(times / self._unit)
        moments = pl.Series(times).cast(pl.Datetime("us", "UTC"))
        if self._pattern:
            shown = moments if _is_utc(self._pattern) else self.wall_clock(times)
            return shown.dt.strftime(self._pattern)
        return moments

    def wall_clock(self, times: np.ndarray) -> pl.Series:
        moments = pl.Series(np.maximum(times, EARLIEST)).cast(pl.Datetime("us", "UTC"))
        return moments.dt.convert_time_zone(self.calendar.zone.key)

    def _from_text(self, column: pl.Series) -> np.ndarray:
        """A column that is all spelled as its first cell takes one pass."""
        first = column[column.is_not_null().arg_max() or 0] if len(column) else None
        if pattern := _iso_pattern(first or ""):
            times = self._from_pattern(column, pattern)
        else:
            times = self._from_numbers(_as_numbers(column))
        if times.min(initial=0) > NO_TIME:
            return times
        left = np.flatnonzero(times == NO_TIME)
        texts = column[left].str.strip_chars().str.to_uppercase().str.replace(r" ?UTC$", "Z")
        texts = texts.str.replace(r"(:\d\d),(\d)", "$1.$2")
        times[left] = self._from_numbers(_as_numbers(texts))
        shapes = texts.str.replace_all(r"[0-9]", "0").str.head(50)
        patterns = {shape: _iso_pattern(shape) for shape in shapes.drop_nulls().unique()}
        for pattern in set(filter(None, patterns.values())):
            chosen = shapes.is_in([s for s in patterns if patterns[s] == pattern]).fill_null(False)
            times[left[chosen.to_numpy()]] = self._from_pattern(texts.filter(chosen), pattern)
        return times

    def _from_pattern(self, texts: pl.Series, pattern: str) -> np.ndarray:
        # Remembering the texts seen only repays patterns that polars reads slowly.
        slow = bool(re.search(r"%[^YmdHMS]", pattern))
        try:
            moments = texts.str.to_datetime(pattern, time_unit="us", strict=False, cache=slow)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"time_format {pattern!r}: {str(error).splitlines()[0]}") from None
        return _integers(moments) if _is_utc(pattern) else self._from_datetimes(moments)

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
        scale: float | np.ndarray = self._unit or 1e6
        ordinary = (
            -_UNIT_BOUNDS[0] < numbers.min(initial=0) and numbers.max(initial=0) < _UNIT_BOUNDS[0]
        )
        if not ordinary and not self._unit:
            scale = _UNIT_SCALES[_UNIT_BOUNDS.searchsorted(np.abs(numbers), "right")]
        with np.errstate(over="ignore"):
            scaled = numbers * scale
        if not ordinary:
            scaled[~(np.abs(scaled) < LATEST)] = NO_TIME
        times = np.rint(scaled, out=scaled).astype(np.int64)
        if self.calendar.unit == "y" and not self._unit:
            years = np.flatnonzero((numbers >= 1000) & (numbers <= 9999))
            times[years] = self._from_pattern(
                pl.Series(numbers[years].astype(int)).cast(pl.String), "%Y"
            )
        return times


def _is_utc(pattern: str) -> bool:
    return pattern.endswith("Z") and not pattern.endswith("%Z")


def _iso_pattern(text: str) -> str | None:
    if re.fullmatch(r"\d{4}-\d\d", text):
        return "%Y-%m"
    if not (match := _ISO.fullmatch(text)) or text.isdigit():
        return None
    dash, between, colon, seconds, fraction, zone = (
        part or "" for part in match.groupdict().values()
    )
    clock = between and f"{between}%H{colon}%M{seconds and colon + '%S'}{fraction and '%.f'}"
    return f"%Y{dash}%m{dash}%d{clock}{zone if zone in ('', 'Z') else '%#z'}"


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
