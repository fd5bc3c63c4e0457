"""Dates as spreadsheets and people write them. The whole column settles what one cell cannot."""

import numpy as np
import polars as pl

from tensortide.core.calendar import DAY, HOUR, SECOND, Calendar
from tensortide.errors import InputError
from tensortide.ingest.events.times import NO_TIME, TimeReader, plain_column
from tensortide.ingest.files.cells import first_example

SPREADSHEET = "spreadsheet"
YEAR_1974 = 4 * 365 * DAY

_DIGIT_DATES = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SPREADSHEET_DAYS = (20_000, 60_000)
_SPREADSHEET_1970 = 25_569
_CLOCK = r"(?:^|[\s,T:])(\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*([AP])?(?:\.?M\b\.?)?"
_ZONE = r"\s*(Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?)?"
# Over the parts of a date, with single spaces between them.
_CLEAR_DATES = {
    r"^\d{4} \d\d? \d\d?$": "%Y %m %d",
    r"^\d{4} [A-Z]+ \d\d?$": "%Y %B %d",
    r"^\d\d? [A-Z]+ \d{4}$": "%d %B %Y",
    r"^\d\d? [A-Z]+ \d\d$": "%d %B %y",
    r"^[A-Z]+ \d\d? \d{4}$": "%B %d %Y",
}
_ORDERS = {
    "day first": {r"^\d\d? \d\d? \d{4}$": "%d %m %Y", r"^\d\d? \d\d? \d\d$": "%d %m %y"},
    "month first": {r"^\d\d? \d\d? \d{4}$": "%m %d %Y", r"^\d\d? \d\d? \d\d$": "%m %d %y"},
}


def read_dates(
    column: pl.Series, calendar: Calendar, time_format: str | None, first_line: int
) -> np.ndarray:
    """As TimeReader, but in many more spellings."""
    if time_format == SPREADSHEET:
        seconds = ((_numbers(column) - _SPREADSHEET_1970) * 86_400).round()
        wall = (seconds * SECOND).cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
        return TimeReader(calendar, None).read(wall)
    reader = TimeReader(calendar, time_format)
    column = plain_column(column)
    times = reader.read(column)
    if time_format or calendar.counts_steps:
        return times
    if column.dtype != pl.String and not column.dtype.is_numeric():
        return times
    sample = column.gather_every(len(column) // 2000 + 1).drop_nulls()
    numeric = sample.filter(_numbers(sample).is_finite())
    if 2 * len(numeric) <= len(sample):
        # Among dates, a small number is a slip and not a time in 1970.
        early = np.flatnonzero((times >= 0) & (times < YEAR_1974))
        times[early[_numbers(column[early]).is_not_null().to_numpy()]] = NO_TIME
    elif pattern := _digit_pattern(_numbers(numeric), calendar):
        digits = _numbers(column).cast(pl.Int64, strict=False).cast(pl.String)
        return TimeReader(calendar, pattern).read(digits)
    elif calendar.length >= HOUR and _numbers(numeric).is_between(*_SPREADSHEET_DAYS).all():
        raise InputError(
            f"{first_example(column, numeric, first_line)} may be a spreadsheet's day number or "
            "seconds into 1970; set --time-format spreadsheet or --time-format unix-s"
        )
    elif calendar.length >= HOUR and _in_first_window(times[times != NO_TIME], calendar):
        raise InputError(
            f"{first_example(column, numeric, first_line)} may be a time step or seconds into "
            "1970; set --window 1 for steps, or --time-format unix-s"
        )
    unread = np.flatnonzero(times == NO_TIME)
    if len(unread) and column.dtype == pl.String:
        cells = column[unread]
        texts = cells.drop_nulls().unique(maintain_order=True)
        times[unread] = reader.read(cells.replace(texts, _as_iso(texts, column, first_line)))
    return times


def _numbers(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)


def _in_first_window(times: np.ndarray, calendar: Calendar) -> bool:
    return times.min(initial=0) == 0 < times.max(initial=0) < calendar.length


def _digit_pattern(numbers: pl.Series, calendar: Calendar) -> str | None:
    """The pattern of numbers such as 1990 or 20200403, which as Unix times would be nonsense."""
    digits = numbers.cast(pl.Int64, strict=False).cast(pl.String)
    size = int(digits.str.len_bytes().fill_null(0).mode().sort()[0])
    pattern = _DIGIT_DATES.get(size)
    if not pattern or (size < 8 and calendar.length < DAY) or (numbers != numbers.floor()).any():
        return None
    years = r"^(1\d|2[01])" if size == 4 else r"^(19|20)"
    dates = digits.filter(digits.str.contains(years) & (digits.str.len_bytes() == size))
    valid = TimeReader(calendar, pattern).read(dates) != NO_TIME
    return pattern if valid.sum() >= 0.9 * len(numbers) else None


def _as_iso(texts: pl.Series, column: pl.Series, first_line: int) -> pl.Series:
    """Each text in ISO 8601, or null."""
    upper = texts.str.normalize("NFKC").str.to_uppercase().str.strip_chars()
    words = (
        upper.str.replace(_CLOCK + _ZONE, " ")
        .str.replace(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|\bAT\b|\bOF\b", "")
        .str.replace(r"(\d)(ST|ND|RD|TH)\b", "$1")
        .str.replace(r"\bSEPT\b", "SEP")
        .str.replace(r"^(\d\d?)([A-Z]{3})(\d+)", "$1 $2 $3")
        .str.replace_all(r"[\s,./年月日-]+", " ")
        .str.strip_chars()
        .str.replace(r"^([A-Z]+|\d\d?) (\d{4})$", "$2 $1")
        .str.replace(r"^\d{4} \w+$", "$0 1")
    )
    dates = _parse(words, _CLEAR_DATES).fill_null(_settle_order(words, texts, column, first_line))
    clock, half, zone = pl.first().struct[0], pl.first().struct[1], pl.first().struct[2]
    hour = clock.str.extract(r"^(\d+)").cast(pl.Int32, strict=False)
    hour = pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (half == "P"))
    iso = pl.concat_str(
        pl.lit(dates).cast(pl.String),
        pl.lit("T"),
        pl.when(clock.is_null()).then(0).otherwise(hour).cast(pl.String).str.zfill(2),
        clock.str.extract(r"(:.*)").fill_null(":00"),
        zone.str.replace(r"^(UTC|GMT)$", "Z").str.replace("UTC|GMT", "").fill_null(""),
    )
    return upper.str.extract_groups(_CLOCK + _ZONE).to_frame().select(iso).to_series()


def _settle_order(
    words: pl.Series, texts: pl.Series, column: pl.Series, first_line: int
) -> pl.Series:
    """Dates such as 03/04/2020, in the one order that fits them all."""
    day_first, month_first = (_parse(words, patterns) for patterns in _ORDERS.values())
    only_day = texts.filter(day_first.is_not_null() & month_first.is_null())
    only_month = texts.filter(month_first.is_not_null() & day_first.is_null())
    either = texts.filter(day_first != month_first)
    dashed = texts.filter(texts.str.contains(r"^\s*\d\d-\d\d-\d\d(\s|T|$)"))
    if len(dashed):
        doubt = f"{first_example(column, dashed, first_line)} may start or end with the year"
    elif len(only_day) and len(only_month):
        doubt = (
            f"{first_example(column, only_day, first_line)} has the day first, but "
            f"{first_example(column, only_month, first_line)} the month"
        )
    elif len(either) and not len(only_day) and not len(only_month):
        doubt = f"{first_example(column, either, first_line)} may have the day or the month first"
    else:
        return month_first if len(only_month) else day_first
    raise InputError(
        f"{doubt}; set --time-format, such as '%d/%m/%Y' or '%m/%d/%Y %H:%M', to say which"
    )


def _parse(words: pl.Series, patterns: dict[str, str]) -> pl.Series:
    text = pl.first()
    dates = (
        pl.when(text.str.contains(shape)).then(text).str.to_date(pattern, strict=False)
        for shape, pattern in patterns.items()
    )
    return words.to_frame().select(pl.coalesce(dates)).to_series()
