"""CSV and its relatives. Every cell is read as text, so that ids stay as they are written."""

import csv
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tensortide.errors import InputError
from tensortide.ingest.events.fault import Fault
from tensortide.ingest.files.content import ENCODING_HELP, Content
from tensortide.ingest.files.names import candidates, find_columns
from tensortide.ingest.files.options import Advance, FileOptions, FileRows

SPACES = " "
_SEPARATORS = (",", "\t", ";", "|", "::", SPACES)
_LINES_ABOVE_HEADER = 100
_ROWS_AT_ONCE = 500_000


class TextLayout(NamedTuple):
    separator: str
    names: Sequence[str]
    skipped_lines: int
    """Those above the first row, the header included."""
    comments: tuple[str, ...] = ()


def find_layout(head: list[str], fields: Sequence[str], options: FileOptions) -> TextLayout:
    """The header is the first line that, under some separator, names the most fields."""
    separators = [options.separator] if options.separator else _SEPARATORS
    lines = head[:_LINES_ABOVE_HEADER]
    if names := options.columns:
        widths = {s: [len(_split(line, s, options)) for line in lines] for s in separators}
        separator = max(separators, key=lambda s: widths[s].count(len(names)))
        if len(names) not in widths[separator]:
            raise InputError(
                f"--columns names {len(names)} columns, but no row has that many; "
                "name them all, or set --separator"
            )
        return TextLayout(separator, names, 0)

    def merit(layout: TextLayout) -> tuple[int, bool, bool]:
        named = sum(bool(candidates(field, layout.names)) for field in fields)
        # A title such as "sales by user and time" is narrower or wider than the row below it.
        below = next((line for line in head[layout.skipped_lines :] if line.strip()), "")
        width = len(_split(below, layout.separator, options))
        return (
            named,
            layout.separator != SPACES and len(layout.names) > 1,
            width == len(layout.names),
        )

    layouts = [
        TextLayout(separator, _split(line, separator, options), number)
        for number, line in enumerate(lines, 1)
        for separator in separators
    ]
    return max(layouts, key=merit)


def read_delimited(
    content: Content,
    layout: TextLayout,
    fields: Sequence[str],
    options: FileOptions,
    advance: Advance,
) -> FileRows:
    advice = "" if options.columns else ". If the file has no header, name them with --columns"
    places = find_columns(fields, layout.names, advice)
    cells = _scan(content, layout, options)
    width = len(layout.names)
    wanted = [pl.nth(place).alias(str(n)) for n, place in enumerate(places.values())]
    # A separator inside a cell that is not quoted shifts the cells that follow it.
    overflow = pl.nth(width).ne("").alias("overflow")
    frame = _collect(cells.select(*wanted, overflow), advance)
    too_long = frame.drop_in_place("overflow").arg_true().to_numpy()
    frame.columns = list(places)

    faults = [Fault("", f"it has more than {width} cells", too_long)]
    is_blank = pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "")
    if any(c.has_nulls() for c in frame) and frame.select(is_blank.any()).item():
        blank = _collect(cells.select(is_blank), lambda _: None)
        faults.append(Fault("", "", np.flatnonzero(blank.to_series().to_numpy())))
    return FileRows(
        frame, layout.skipped_lines + 1, faults, point_is_decimal=layout.separator != ";"
    )


def _split(line: str, separator: str, options: FileOptions) -> list[str]:
    if separator == SPACES:
        return line.split()
    if len(separator.encode()) > 1 or not options.quotes:
        return line.split(separator)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _scan(content: Content, layout: TextLayout, options: FileOptions) -> pl.LazyFrame:
    """One row per line, with one column more than the layout names."""
    width, separator = len(layout.names), layout.separator
    if separator != SPACES and len(separator.encode()) == 1:
        return pl.scan_csv(
            content.data,
            has_header=False,
            separator=separator,
            quote_char='"' if options.quotes else None,
            skip_lines=layout.skipped_lines,
            schema={f"column_{n}": pl.String for n in range(width + 1)},
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            raise_if_empty=False,
            glob=False,
        )
    line = pl.col("line").str.strip_prefix("\ufeff")
    if separator == SPACES:
        line = line.str.strip_chars().str.replace_all(r"[ \t]{2,}|\t", SPACES)
    for mark in layout.comments:
        line = pl.when(~pl.col("line").str.strip_chars_start().str.starts_with(mark)).then(line)
    lines = pl.scan_lines(content.data, glob=False).slice(layout.skipped_lines)
    return lines.select(line.str.split_exact(separator, width).struct.unnest())


def _collect(query: pl.LazyFrame, advance: Advance) -> pl.DataFrame:
    parts = [query.collect_schema().to_frame()]
    try:
        for part in query.collect_batches(chunk_size=_ROWS_AT_ONCE):
            parts.append(part)
            advance(len(part))
    except (pl.exceptions.PolarsError, OSError) as error:
        if "utf" in str(error).lower():
            raise InputError(ENCODING_HELP) from None
        raise InputError(
            "a quote is not closed or stands inside a cell; if quotes are plain text in this "
            f"file, set --no-quotes ({str(error).splitlines()[0][:120]!r})"
        ) from None
    return pl.concat(parts)
