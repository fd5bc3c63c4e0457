"""A CSV file of cells to predict."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tensortide.core.calendar import Calendar
from tensortide.errors import InputError
from tensortide.ingest.events.times import NO_TIME
from tensortide.ingest.files.content import Content
from tensortide.ingest.files.dates import read_dates
from tensortide.ingest.files.delimited import find_layout, read_delimited
from tensortide.ingest.files.names import candidates
from tensortide.ingest.files.options import FileOptions, FileRows
from tensortide.query.status import Status


def read_cells(
    path: Path, model: Status, given: list[str], time_format: str | None
) -> dict[str, list[str]]:
    """A column for each mode that is not `given`. The file may leave time out."""
    time = model.time | ({"time_format": time_format} if time_format else {})
    try:
        rows = _read_rows(
            path, [mode for mode in model.modes if mode not in given], model.modes[-1]
        )
        kept = np.ones(len(rows.frame), bool)
        for fault in rows.faults:
            if fault.reason and len(fault.rows):
                raise InputError(f"line {rows.first_line + fault.rows[0]}: {fault.reason}")
            kept[fault.rows] = False
        columns = {}
        for column in rows.frame:
            is_time = column.name == model.modes[-1]
            texts = _times(column, time, rows.first_line) if is_time else column.str.strip_chars()
            if (absent := kept & (texts.fill_null("") == "").to_numpy()).any():
                raise InputError(f"line {rows.first_line + absent.argmax()} has no {column.name}")
            columns[column.name] = texts.filter(kept).to_list()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return columns


def _read_rows(path: Path, modes: list[str], optional: str) -> FileRows:
    options = FileOptions()
    content = Content(path, options.encoding)
    if content.is_parquet or not any(line.strip() for line in content.head()):
        raise InputError("expected delimited text with a header")
    layout = find_layout(content.head(), modes, options)
    fields = [mode for mode in modes if mode != optional or candidates(mode, layout.names)]
    if not fields:
        raise InputError("it has no column for a mode that is not given already")
    return read_delimited(content, layout, fields, options, lambda _: None)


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
