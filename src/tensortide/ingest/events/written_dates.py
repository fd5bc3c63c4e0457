"""Dates as people and logs write them, turned into ISO 8601."""

import polars as pl

_CLOCK = (
    r"(?:^|[\s,T:])(\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*([AP])?(?:\.?M\b\.?)?"
    r"\s*(Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?)?"
)
# Over the parts of a date, with single spaces between them.
CLEAR = {
    r"^\d{4} \d\d? \d\d?$": "%Y %m %d",
    r"^\d{4} [A-Z]+ \d\d?$": "%Y %B %d",
    r"^\d\d? [A-Z]+ \d{4}$": "%d %B %Y",
    r"^\d\d? [A-Z]+ \d\d$": "%d %B %y",
    r"^[A-Z]+ \d\d? \d{4}$": "%B %d %Y",
}
DAY_FIRST = {r"^\d\d? \d\d? \d{4}$": "%d %m %Y", r"^\d\d? \d\d? \d\d$": "%d %m %y"}
MONTH_FIRST = {r"^\d\d? \d\d? \d{4}$": "%m %d %Y", r"^\d\d? \d\d? \d\d$": "%m %d %y"}


def as_iso(texts: pl.Series, patterns: dict[str, str]) -> pl.Series:
    """Null where the date fits none of the patterns."""
    upper = texts.str.normalize("NFKC").str.to_uppercase().str.strip_chars()
    words = (
        upper.str.replace(_CLOCK, " ")
        .str.replace(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*", "")
        .str.replace(r"^(\d\d?)([A-Z]{3})(\d+)", "$1 $2 $3")
        .str.replace_all(r"[\s,./年月日-]+", " ")
        .str.strip_chars()
        .str.replace(r"^([A-Z]+|\d\d?) (\d{4})$", "$2 $1")
        .str.replace(r"^\d{4} \w+$", "$0 1")
    )
    text, parts = pl.col("words"), pl.col("clock").struct
    date = pl.coalesce(
        pl.when(text.str.contains(shape)).then(text).str.to_date(pattern, strict=False)
        for shape, pattern in patterns.items()
    )
    clock, half, zone = parts[0], parts[1], parts[2]
    hour = clock.str.extract(r"^(\d+)").cast(pl.Int32, strict=False)
    hour = pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (half == "P"))
    iso = pl.concat_str(
        date.cast(pl.String),
        pl.lit("T"),
        pl.when(clock.is_null()).then(0).otherwise(hour).cast(pl.String).str.zfill(2),
        clock.str.extract(r"(:.*)").fill_null(":00"),
        zone.str.replace(r"^(UTC|GMT)$", "Z").str.replace("UTC|GMT", "").fill_null(""),
    )
    frame = pl.DataFrame({"words": words, "clock": upper.str.extract_groups(_CLOCK)})
    return frame.select(iso).to_series()
