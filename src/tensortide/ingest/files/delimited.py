"""CSV and its relatives. Ids are read as text, so that they stay as they are written."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from tensortide.core.limits import MAX_LINE_BYTES
from tensortide.errors import InputError
from tensortide.ingest.events.fault import Fault
from tensortide.ingest.files.content import ENCODING_HELP, Content
from tensortide.ingest.files.options import FileOptions, FileRows
from tensortide.ingest.mapping.names import candidates, find_columns

SPACES = " "
_SEPARATORS = (",", "\t", ";", "|", "::", SPACES)
_LINES_ABOVE_HEADER = 100


class TextLayout(NamedTuple):
    separator: str
    names: Sequence[str]
    skipped_lines: int
    """Those above the first row, the header included."""
    comments: tuple[str, ...] = ()
    null: str | None = None


def find_layout(head: list[str], fields: Sequence[str], options: FileOptions) -> TextLayout:
    """The header is the first line that, under some separator, names the most fields."""
    separators = [options.separator] if options.separator else _SEPARATORS
    lines = head[:_LINES_ABOVE_HEADER]
    if len(head[0]) > MAX_LINE_BYTES:
        raise InputError(f"a line is longer than {MAX_LINE_BYTES:,} bytes")
    if names := options.columns:
        if len(names) == 1 and not options.separator:
            return TextLayout("\n", names, 0)
        widths = {s: [len(_split(line, s, options)) for line in lines] for s in separators}
        separator = max(separators, key=lambda s: widths[s].count(len(names)))
        if len(names) not in widths[separator]:
            raise InputError(
                f"--columns names {len(names)} columns, but no row has that many; "
                "name them all, or set --separator"
            )
        return TextLayout(separator, names, 0)
    if marked := _marked_layout(lines):
        return marked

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
    trimmed: Collection[str] = (),
    numbers: Collection[str] = (),
) -> Iterator[FileRows]:
    """The `trimmed` fields come without space around their cells, and are null if blank.

    Those in `numbers` are parsed as integers for as long as that works, which saves a third.
    """
    advice = "" if options.columns else ". If the file has no header, name them with --columns"
    places = find_columns(fields, layout.names, advice)
    width, first_line = len(layout.names), layout.skipped_lines + 1
    quotes = options.quotes and _is_csv(layout)
    integers = _integer_places(content.head, layout, options, places, numbers)
    for block in content.blocks(layout.skipped_lines, quotes, width):
        if block.isspace():
            first_line += block.count(b"\n")
            continue
        # A separator inside a cell that is not quoted shifts the cells that follow it.
        read = partial(_cells, block, layout, quotes, sorted({*places.values(), width}))
        try:
            cells = read(integers)
        except InputError:
            cells = read(integers := set())
        frame = pl.DataFrame({field: cells[str(place)] for field, place in places.items()})
        too_long = cells[str(width)].ne("").arg_true().to_numpy()
        faults = [Fault("", f"it has more than {width} cells", too_long)]
        if all(column.has_nulls() for column in frame[:, 1:]) and _blank(frame).any():
            blank = _blank(_cells(block, layout, quotes, list(range(width + 1))))
            faults.append(Fault("", "", blank.arg_true().to_numpy()))
        for field in set(fields).intersection(trimmed).difference(numbers):
            frame = frame.with_columns(frame[field].str.strip_chars().replace("", None))
        if layout.null:
            frame = pl.DataFrame([column.set(column == layout.null, None) for column in frame])
        yield FileRows(frame, first_line, faults, point_is_decimal=layout.separator != ";")
        first_line += len(frame)


def _integer_places(
    head: list[str],
    layout: TextLayout,
    options: FileOptions,
    places: dict[str, int],
    numbers: Collection[str],
) -> set[int]:
    """The columns of numbers whose first cell is an integer."""
    first = _split("".join(head[layout.skipped_lines :][:1]), layout.separator, options)
    as_text = {place for field, place in places.items() if field not in numbers}
    return {n for n in set(places.values()) - as_text if "".join(first[n : n + 1]).isdecimal()}


def _marked_layout(lines: list[str]) -> TextLayout | None:
    """Zeek's and W3C's logs."""
    for number, line in enumerate(lines, 1):
        if mark := re.match(r"#fields:?([ \t])", line, re.IGNORECASE):
            names = line[mark.end() :].split("\t" if mark[1] == "\t" else None)
            return TextLayout(mark[1], names, number, ("#",), "-")
    return None


def _blank(frame: pl.DataFrame) -> pl.Series:
    is_blank = pl.all_horizontal(pl.all().cast(pl.String).str.strip_chars().fill_null("") == "")
    return frame.select(is_blank).to_series()


def _is_csv(layout: TextLayout) -> bool:
    is_simple = layout.separator not in (SPACES, "\n") and not layout.comments
    return is_simple and len(layout.separator.encode()) == 1


def _split(line: str, separator: str, options: FileOptions) -> list[str]:
    if separator == SPACES:
        return line.split()
    if len(separator.encode()) > 1 or not options.quotes:
        return line.split(separator)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return line.split(separator)


def _cells(
    block: bytes,
    layout: TextLayout,
    quotes: bool,
    places: list[int],
    integers: Collection[int] = (),
) -> pl.DataFrame:
    """One row per line. The columns are called by their places; one more than the layout names
    may be asked for."""
    try:
        return (
            _scan(block, layout, quotes, integers)
            .select(pl.nth(n).alias(str(n)) for n in places)
            .collect()
        )
    except (pl.exceptions.PolarsError, OSError) as error:
        if "utf" in str(error).lower():
            raise InputError(ENCODING_HELP) from None
        raise InputError(
            "a quote is not closed or stands inside a cell; if quotes are plain text in this "
            f"file, set --no-quotes ({str(error).splitlines()[0][:120]!r})"
        ) from None


def _scan(
    block: bytes, layout: TextLayout, quotes: bool, integers: Collection[int]
) -> pl.LazyFrame:
    width, separator = len(layout.names), layout.separator
    if _is_csv(layout):
        return pl.scan_csv(
            block,
            has_header=False,
            separator=separator,
            quote_char='"' if quotes else None,
            schema={
                f"column_{n}": pl.Int64 if n in integers else pl.String for n in range(width + 1)
            },
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            raise_if_empty=False,
        )
    line = pl.col("line")
    if separator == SPACES:
        line = line.str.strip_chars().str.replace_all(r"[ \t]{2,}|\t", SPACES)
    for mark in layout.comments:
        line = pl.when(~pl.col("line").str.strip_chars_start().str.starts_with(mark)).then(line)
    return pl.scan_lines(block).select(line.str.split_exact(separator, width).struct.unnest())
