"""Dates that one cell leaves open, and the whole column settles."""

import numpy as np
import polars as pl

from tensortide.core.calendar import DAY, HOUR, SECOND, Calendar
from tensortide.errors import InputError
from tensortide.ingest.cells import plain_column
from tensortide.ingest.events.times import NO_TIME, TimeReader
from tensortide.ingest.events.written_dates import DAY_FIRST, MONTH_FIRST, as_iso
from tensortide.ingest.files.evidence import ColumnEvidence, Lines, UnsettledError, first_example

SPREADSHEET = "spreadsheet"
YEAR_1974 = 4 * 365 * DAY

_YEARS_AND_MONTHS = {"%Y": r"^(1\d|2[01])\d\d$", "%Y%m": r"^(19|20)\d{4}$"}
_DOUBTFUL_DIGITS = {"%y%m%d": r"^\d{6}$", "%Y%m%d%H": r"^(19|20)\d{8}$"}
_DAY_NUMBERS = (10_000, 60_000)
_SPREADSHEET_1970 = 25_569
_AMONG_DATES, _ONE_BY_ONE, _CLOCK_FROM_0 = "among dates", "one by one", "clock from 0"


def read_dates(
    column: pl.Series,
    calendar: Calendar,
    time_format: str | None,
    lines: Lines,
    evidence: ColumnEvidence | None = None,
) -> np.ndarray:
    """As TimeReader, but also what only other cells make clear."""
    if time_format == SPREADSHEET:
        seconds = ((_numbers(column) - _SPREADSHEET_1970) * 86_400).round()
        wall = (seconds * SECOND).cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
        return TimeReader(calendar, None).read(wall)
    reader, column = TimeReader(calendar, time_format), plain_column(column)
    is_spelled = column.dtype == pl.String or column.dtype.is_numeric()
    if time_format or calendar.counts_steps or not is_spelled:
        return reader.read(column)
    evidence = evidence or ColumnEvidence()
    kind = evidence.numeric_times = evidence.numeric_times or _judge(column, calendar, lines)
    if kind in _YEARS_AND_MONTHS:
        return TimeReader(calendar, kind).read(_digits(_numbers(column)))
    times = TimeReader(calendar, None, digit_dates=kind != _CLOCK_FROM_0).read(column)
    if times.min(initial=YEAR_1974) >= YEAR_1974:
        return times
    if kind == _AMONG_DATES:
        # There, a small number is a slip and not a time in 1970.
        early = np.flatnonzero((times >= 0) & (times < YEAR_1974))
        times[early[_numbers(column[early]).is_not_null().to_numpy()]] = NO_TIME
    unread = np.flatnonzero(times == NO_TIME)
    if column.dtype == pl.String and (cells := column[unread]).null_count() < len(unread):
        texts = cells.drop_nulls().unique(maintain_order=True)
        iso = _in_settled_order(texts, column, lines, evidence)
        times[unread] = reader.read(cells.replace(texts, iso))
    return times


def _judge(column: pl.Series, calendar: Calendar, lines: Lines) -> str | None:
    """What the column's numbers are, by a sample."""
    sample = column.gather_every(len(column) // 2000 + 1).drop_nulls()
    cells = sample.filter(_numbers(sample).is_finite())
    if 2 * len(cells) <= len(sample):
        return _AMONG_DATES if len(sample) else None
    numbers, example = _numbers(cells), first_example(column, cells, lines)
    for pattern, shape in _YEARS_AND_MONTHS.items():
        if calendar.length >= DAY and _share_of_dates(numbers, pattern, shape) >= 0.9:
            return pattern
    for pattern, shape in _DOUBTFUL_DIGITS.items():
        # Unix times of a few seconds in a row can look like hours too, but not on several days.
        if _share_of_dates(numbers, pattern, shape) >= 0.9 and _spans_days(numbers, pattern):
            raise InputError(
                f"{example} may be a date or Unix seconds; set --time-format, such as "
                f"'{pattern}' or unix-s"
            )
    if calendar.length >= HOUR and numbers.is_between(*_DAY_NUMBERS).all():
        raise UnsettledError(
            f"{example} may be a spreadsheet's day number, or days or seconds since 1970; set "
            "--time-format spreadsheet, unix-d or unix-s"
        )
    times = TimeReader(calendar, None, digit_dates=False).read(numbers)
    if calendar.length >= HOUR and times.min() >= 0 and 0 < times.max() < calendar.length:
        raise UnsettledError(
            f"{example} may be a time step or seconds into 1970; set --window 1 for steps, or "
            "--time-format unix-s"
        )
    no_dates = (times < YEAR_1974) & (times == TimeReader(calendar, None).read(numbers))
    return _CLOCK_FROM_0 if no_dates.mean() > 0.1 else _ONE_BY_ONE


def _numbers(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)


def _digits(numbers: pl.Series) -> pl.Series:
    whole = numbers.set(numbers != numbers.floor(), None)
    return whole.cast(pl.Int64, strict=False).cast(pl.String)


def _share_of_dates(numbers: pl.Series, pattern: str, shape: str) -> float:
    digits = _digits(numbers)
    times = TimeReader(Calendar("1d"), pattern).read(digits.filter(digits.str.contains(shape)))
    return (times != NO_TIME).sum() / len(numbers)


def _spans_days(numbers: pl.Series, pattern: str) -> bool:
    return not pattern.endswith("%H") or (numbers // 100).n_unique() > 1


def _in_settled_order(
    texts: pl.Series, column: pl.Series, lines: Lines, evidence: ColumnEvidence
) -> pl.Series:
    """Dates such as 03/04/2020 in ISO 8601, in the one order that fits them all."""
    day_first, month_first = as_iso(texts, DAY_FIRST), as_iso(texts, MONTH_FIRST)
    for first, own, other in (("day", day_first, month_first), ("month", month_first, day_first)):
        evidence.note(first, column, texts.filter(own.is_not_null() & other.is_null()), lines)
    shown, either = evidence.examples, texts.filter(day_first != month_first)
    dashed = texts.filter(texts.str.contains(r"^\s*\d\d-\d\d-\d\d(\s|T|$)"))
    advice = "; set --time-format, such as '%d/%m/%Y' or '%m/%d/%Y %H:%M', to say which"
    if len(dashed):
        example = first_example(column, dashed, lines)
        raise InputError(f"{example} may start or end with the year{advice}")
    if "day" in shown and "month" in shown:
        raise InputError(
            f"{shown['day']} has the day first, but {shown['month']} the month{advice}"
        )
    if len(either) and "day" not in shown and "month" not in shown:
        example = first_example(column, either, lines)
        raise UnsettledError(f"{example} may have the day or the month first{advice}")
    return month_first if "month" in shown else day_first
