"""Columns of times, however they are spelled, as the calendar's integers."""

import re

import numpy as np
import polars as pl

from tensortide.config.events import UNIX_UNITS
from tensortide.core.calendar import DAY, EARLIEST, HOUR, LATEST, MAX_STEP, Calendar
from tensortide.errors import InputError
from tensortide.ingest.cells import as_text, plain_column
from tensortide.ingest.events.written_dates import CLEAR, as_iso

NO_TIME = np.iinfo(np.int64).min

_ISO = re.compile(
    r"\d{4}(?P<dash>-?)\d\d(?P=dash)\d\d"
    r"((?P<between>[T ])\d\d?(?P<colon>:?)\d\d(?P<seconds>(?P=colon)\d\d(?P<fraction>\.\d+)?)?"
    r"(?P<zone>Z| ?[-+]\d\d(:?\d\d)?)?)?",
    re.ASCII,
)
# Read in the next larger unit, each of these would lie past the year 5000.
_UNIT_BOUNDS = np.array([1e11, 1e14, 1e17])
_UNIT_SCALES = np.array([1e6, 1e3, 1.0, 1e-3])
# As Unix times, these would lie in the 1970s or past the year 2500.
_DIGIT_DATES = {"%Y%m%d": 10**4, "%Y%m%d%H%M": 10**8, "%Y%m%d%H%M%S": 10**10}
# One cell cannot tell these from the seconds of a clock that starts at 0.
_DAY_NUMBERS = (10_000, 50_000)
_DATES_OR_SECONDS = [("%Y", 1900, 2100), ("%Y%m", 190_000, 210_000), ("%y%m%d", 10**5, 10**6)]
# After an offset, Java and Go also name the zone.
_ZONE_AFTER_OFFSET = r"([-+]\d\d:?\d\d|Z)(?:\[[\w/+:-]+\]| [A-Z+-][A-Z\d]+(?: M=[-+][\d.]+)?)$"


class TimeReader:
    """Without a `time_format`, reads ISO 8601, dates that one cell makes clear, and Unix numbers,
    whose size tells their unit. With `digit_dates`, 20240304 is a date and no such number.

    A time without an offset is on the calendar's wall clock.
    """

    def __init__(
        self, calendar: Calendar, time_format: str | None, digit_dates: bool = True
    ) -> None:
        self.calendar, self._digit_dates = calendar, digit_dates
        self._unit = UNIX_UNITS.get(time_format or "")
        self._pattern = None if self._unit else time_format
        self.wanted = f"a time in the format {time_format}"
        if calendar.counts_steps:
            self.wanted = "a whole time step; for times, give the window a unit, such as 1d"
        elif not time_format:
            self.wanted = "an ISO 8601 time or clearly a Unix time; others need a time_format"

    def check_format(self) -> None:
        if self._pattern and "%Z" in self._pattern and not re.search("%[:#]*z", self._pattern):
            raise InputError(
                f"time_format {self._pattern!r}: %Z cannot be read, as a name such as CST means "
                "several zones; write the name itself in the pattern, and set timezone"
            )
        self.read(pl.Series([""]))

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
            times = self._from_pattern(as_text(column).str.strip_chars(), self._pattern)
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
        if self._unit == DAY:
            return pl.Series(_integers(self.wall_clock(times).dt.replace_time_zone(None)) / DAY)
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
        first = next(iter(column.drop_nulls()[:1] if column.has_nulls() else column[:1]), None)
        if pattern := _iso_pattern(first or ""):
            times = self._from_pattern(column, pattern)
        else:
            times = self._from_numbers(_as_numbers(column))
        if times.min(initial=0) > NO_TIME:
            return times
        left = np.flatnonzero((times == NO_TIME) & column.is_not_null().to_numpy())
        if len(left):
            times[left] = self._from_any_iso(column[left])
            left = left[times[left] == NO_TIME]
        if len(left):
            texts = column[left].unique()
            times[left] = self._from_any_iso(column[left].replace(texts, as_iso(texts, CLEAR)))
        return times

    def _from_any_iso(self, column: pl.Series) -> np.ndarray:
        texts = column.str.strip_chars().str.to_uppercase().str.replace(_ZONE_AFTER_OFFSET, "$1")
        texts = texts.str.replace(r" ?UTC$", "Z").str.replace(r"(:\d\d),(\d)", "$1.$2")
        times = self._from_numbers(_as_numbers(texts))
        shapes = texts.str.replace_all(r"[0-9]", "0").str.head(50)
        patterns = {shape: _iso_pattern(shape) for shape in shapes.drop_nulls().unique()}
        for pattern in set(filter(None, patterns.values())):
            chosen = shapes.is_in([s for s in patterns if patterns[s] == pattern]).fill_null(False)
            times[chosen.to_numpy()] = self._from_pattern(texts.filter(chosen), pattern)
        return times

    def _from_pattern(self, texts: pl.Series, pattern: str) -> np.ndarray:
        if "%H" in pattern and "%M" not in pattern:
            # polars takes no hour without minutes.
            texts, pattern = texts + " 00", pattern + " %M"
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
        if self._unit == DAY:
            return self._from_datetimes(
                pl.Series(times).set(pl.Series(times == NO_TIME), None).cast(pl.Datetime("us"))
            )
        if self._digit_dates and not self._unit:
            self._read_digit_dates(numbers, times)
        return times

    def _read_digit_dates(self, numbers: np.ndarray, times: np.ndarray) -> None:
        """Mends the `times` of numbers that are dates, or may be."""
        low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=0)

        def dates(pattern: str, first: float, stop: float) -> tuple[np.ndarray, np.ndarray]:
            if high < first or low >= stop:
                return np.arange(0), np.arange(0)
            rows = np.flatnonzero(
                (numbers >= first) & (numbers < stop) & (numbers == np.floor(numbers))
            )
            found = self._from_pattern(
                pl.Series(numbers[rows].astype(np.int64)).cast(pl.String), pattern
            )
            return rows[found != NO_TIME], found[found != NO_TIME]

        patterns = [
            (pattern, 1900 * scale, 2100 * scale) for pattern, scale in _DIGIT_DATES.items()
        ]
        if self.calendar.length >= DAY and low < 10**6:
            times[(numbers >= _DAY_NUMBERS[0]) & (numbers < _DAY_NUMBERS[1])] = NO_TIME
            for pattern in _DATES_OR_SECONDS:
                times[dates(*pattern)[0]] = NO_TIME
            if self.calendar.unit == "y":
                patterns.append(("%Y", 1000, 10_000))
        for pattern in patterns:
            rows, found = dates(*pattern)
            times[rows] = found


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


def _as_numbers(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column.cast(pl.Float64, strict=False)
    return column if column.dtype.is_numeric() else pl.Series(dtype=pl.Float64).clear(len(column))


def _localize(wall: np.ndarray, zone: str) -> np.ndarray:
    usable = pl.Series(wall).set(pl.Series((wall < EARLIEST) | (wall >= LATEST)), None)
    moments = usable.cast(pl.Datetime("us"))
    return _integers(moments.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null"))


def _integers(moments: pl.Series) -> np.ndarray:
    if getattr(moments.dtype, "time_unit", None) == "us":
        # NaT is NO_TIME.
        return moments.to_numpy(writable=True).view(np.int64)
    return moments.dt.epoch("us").fill_null(NO_TIME).to_numpy(writable=True)
