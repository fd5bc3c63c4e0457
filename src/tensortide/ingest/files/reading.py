"""A file of any supported format as events, with an account of the rows that were skipped."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from tensortide.config.root import Config
from tensortide.errors import InputError
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.columns import ColumnReader
from tensortide.ingest.events.fault import Fault
from tensortide.ingest.files import records, tensor_text
from tensortide.ingest.files.content import Content
from tensortide.ingest.files.dates import SPREADSHEET, read_dates
from tensortide.ingest.files.delimited import find_layout, read_delimited
from tensortide.ingest.files.numbers import plain_numbers
from tensortide.ingest.files.options import Advance, FileOptions, FileRows


class Skipped(NamedTuple):
    reason: str
    rows: int
    example: str

    def __str__(self) -> str:
        rows = "1 row" if self.rows == 1 else f"{self.rows:,} rows"
        return f"skipped {rows}: {self.reason} ({self.example})"


@dataclass
class FileEvents:
    events: Events
    """In the file's order."""
    times: dict[str, np.ndarray]
    """Each time field as it was read, by `events.sources`."""
    skipped: list[Skipped]

    @property
    def rejected(self) -> int:
        return sum(skipped.rows for skipped in self.skipped)


class EventFile:
    """The content tells the format, whatever the file is called. "-" is standard input."""

    def __init__(self, path: Path, options: FileOptions | None = None) -> None:
        self._name = "standard input" if str(path) == "-" else str(path)
        self._options = options or FileOptions()
        with self._named_errors():
            self._content = Content(path, self._options.encoding)
            self._head = [] if self._content.is_parquet else self._content.head()
            self._tensor = tensor_text.recognise(self._head, self._options.columns)

    def defaults(self, time: str | None = None) -> dict[str, Any]:
        """What the file itself says of the [events] table."""
        return self._tensor.defaults(time) if self._tensor else {}

    def read(self, config: Config, advance: Advance = lambda _: None) -> FileEvents:
        config = _with_time_format(config, self._options.time_format)
        with self._named_errors():
            rows = self._rows(config, advance)
            times = self._times(rows, config)
            events, faults = ColumnReader(config).assemble(
                rows.frame, times, self._values(rows, config), rows.faults, padded=rows.text
            )
            skipped = [
                _account(fault, rows, fault.field in times) for fault in faults if fault.reason
            ]
            found = FileEvents(events, times, skipped)
            self._check_complete(found)
        return found

    def _rows(self, config: Config, advance: Advance) -> FileRows:
        content, options, fields = self._content, self._options, config.events.fields
        if content.is_parquet:
            return records.read_parquet(content, fields, advance)
        if not any(line.strip() for line in self._head):
            raise InputError("the file is empty")
        if keys := records.json_keys(self._head):
            return records.read_json_lines(
                content, keys, fields, config.events.number_fields, advance
            )
        layout = self._tensor.layout if self._tensor else find_layout(self._head, fields, options)
        return read_delimited(content, layout, fields, options, advance)

    def _times(self, rows: FileRows, config: Config) -> dict[str, np.ndarray]:
        time_format = self._options.time_format or config.events.time_format
        calendar = config.events.calendar()
        return {
            field: read_dates(rows.frame[field], calendar, time_format, rows.first_line)
            for field in config.events.time_fields
        }

    def _values(self, rows: FileRows, config: Config) -> pl.Series | None:
        if config.events.value is None:
            return None
        column = rows.frame[config.events.value]
        return plain_numbers(column, self._options.decimal, rows.point_is_decimal, rows.first_line)

    def _check_complete(self, found: FileEvents) -> None:
        announced = self._tensor.entries if self._tensor else None
        if announced not in (None, present := len(found.events) + found.rejected):
            raise InputError(f"the header announces {announced:,} entries, but {present:,} follow")
        if not len(found.events):
            raise InputError("; ".join(["there are no events", *map(str, found.skipped)]))

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._name}: {error}") from None


def _with_time_format(config: Config, time_format: str | None) -> Config:
    """So that the option is checked, and named in reasons, as the configuration's key is."""
    if time_format in (None, SPREADSHEET):
        return config
    return replace(config, events=replace(config.events, time_format=time_format))


def _account(fault: Fault, rows: FileRows, is_time: bool) -> Skipped:
    row = int(fault.rows[0])
    example = f"line {rows.first_line + row:,}"
    cells = rows.frame.slice(row, 1).select(pl.exclude(pl.Binary, pl.Object)).row(0)
    if any(cell is not None for cell in cells):
        example += ": " + ", ".join(repr("" if cell is None else str(cell)[:40]) for cell in cells)
    unread_time = is_time and rows.frame[fault.field][row] is not None
    return Skipped(
        fault.reason + ("; see --time-format" if unread_time else ""), len(fault.rows), example
    )
