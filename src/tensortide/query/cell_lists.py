"""A CSV file of cells to predict."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tensortide.core.calendar import Calendar
from tensortide.errors import InputError
from tensortide.ingest.events.times import NO_TIME
from tensortide.ingest.files.content import Content, find_contents, named_errors
from tensortide.ingest.files.dates import read_dates
from tensortide.ingest.files.delimited import find_layout, read_delimited
from tensortide.ingest.files.options import FileOptions, FileRows
from tensortide.ingest.mapping.names import candidates
from tensortide.query.status import Status


def read_cells(
    path: Path, model: Status, given: list[str], time_format: str | None
) -> dict[str, list[str]]:
    """A column for each mode that is not `given`. The file may leave time out."""
    time = model.time | ({"time_format": time_format} if time_format else {})
    modes = [mode for mode in model.modes if mode not in given]
    columns: dict[str, list[str]] = defaultdict(list)
    for content in find_contents(path, None):
        with named_errors(content.name):
            for rows in _read_rows(content, modes, model.modes[-1]):
                for name, cells in _cells(rows, model.modes[-1], time):
                    columns[name] += cells
    return dict(columns)


def _cells(rows: FileRows, time_mode: str, time: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    kept = np.ones(len(rows.frame), bool)
    for fault in rows.faults:
        if fault.reason and len(fault.rows):
            raise InputError(f"line {rows.first_line + fault.rows[0]}: {fault.reason}")
        kept[fault.rows] = False
    for column in rows.frame:
        is_time = column.name == time_mode
        texts = _times(column, time, rows.first_line) if is_time else column.str.strip_chars()
        if (absent := kept & (texts.fill_null("") == "").to_numpy()).any():
            raise InputError(f"line {rows.first_line + absent.argmax()} has no {column.name}")
        yield column.name, texts.filter(kept).to_list()


def _read_rows(content: Content, modes: list[str], optional: str) -> Iterator[FileRows]:
    options = FileOptions()
    if content.format != "text" or not any(line.strip() for line in content.head):
        raise InputError("expected delimited text with a header")
    layout = find_layout(content.head, modes, options)
    fields = [mode for mode in modes if mode != optional or candidates(mode, layout.names)]
    if not fields:
        raise InputError("it has no column for a mode that is not given already")
    return read_delimited(content, layout, fields, options)


def _times(column: pl.Series, time: dict[str, Any], first_line: int) -> pl.Series:
    """In ISO 8601, from any spelling of dates that a file of events may have."""
    calendar = Calendar(time["window"], time["timezone"])
    times = pl.Series(read_dates(column, calendar, time["time_format"], first_line))
    times = times.set(times == NO_TIME, None)
    if calendar.counts_steps:
        return times.cast(pl.String)
    return (
        times.cast(pl.Datetime("us", "UTC"))
        .dt.convert_time_zone(time["timezone"])
        .dt.to_string("%+")
    )
