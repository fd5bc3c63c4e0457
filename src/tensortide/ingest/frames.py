"""A pandas, polars or Arrow frame as events."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from tensortide.config.root import Config
from tensortide.errors import InputError
from tensortide.ingest.cells import scalar_column
from tensortide.ingest.events.arrow import as_frame
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.fault import Fault
from tensortide.ingest.files.options import FileOptions, FileRows
from tensortide.ingest.files.table_reader import TableReader
from tensortide.ingest.mapping.paths import columns_of, select_paths


class FrameEvents(NamedTuple):
    events: Events
    """In the frame's order. `events.sources` has each one's row."""
    faults: list[Fault]
    """A row is listed once for each of its events that is rejected."""
    filtered: int
    rows: int

    @property
    def rejected(self) -> int:
        return sum(len(fault.rows) for fault in self.faults)


def read_frame(config: Config, frame: Any) -> FrameEvents:
    """Also takes a dict of columns and a list of dicts. Cells are read as those of a file."""
    reader = TableReader(config, FileOptions())
    plan = reader.plan
    names, table = _needed_columns(frame, plan.inputs)
    records = select_paths(table, plan.inputs, plan.exploded, names)
    reading = reader.read_part(FileRows(records, first_line=0))
    origins = reading.mapped.origins
    events = replace(reading.events, sources=origins(reading.events.sources))
    faults = [fault._replace(rows=origins(fault.rows)) for fault in reading.faults]
    return FrameEvents(events, faults, reading.filtered, len(records))


def _needed_columns(frame: Any, fields: list[str]) -> tuple[list[str] | None, pl.DataFrame]:
    """The names of all its columns, and those that hold the fields. The others may be anything."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        names = frame.collect_schema().names()
        wanted = columns_of(fields, names)
        if isinstance(frame, pl.LazyFrame):
            frame = frame.select(pl.nth([names.index(name) for name in wanted])).collect()
        return names, pl.DataFrame([frame[name] for name in wanted])
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        frame = {name: frame.index.get_level_values(name) for name in levels} | dict(frame.items())
    elif isinstance(frame, Sequence) and all(isinstance(row, Mapping) for row in frame):
        if not frame:
            return None, pl.DataFrame()
        keys = dict.fromkeys(key for row in frame for key in row)
        frame = {key: [row.get(key) for row in frame] for key in keys}
    if isinstance(frame, Mapping):
        columns = {str(name): column for name, column in frame.items()}
        found = [_series(name, columns[name]) for name in columns_of(fields, list(columns))]
        if len(set(map(len, found))) > 1:
            raise InputError("the columns differ in length")
        return list(columns), pl.DataFrame(found)
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(f"expected a pandas, polars or Arrow frame, not {type(frame).__name__}")
    table = pa.table(frame)
    return table.column_names, as_frame(table.select(columns_of(fields, table.column_names)))


def _series(name: str, column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return column.alias(name)
    if str(getattr(column, "dtype", "")).startswith("period["):
        column = column.array.to_timestamp()
    try:
        return as_frame(pa.table({name: pa.array(column, from_pandas=True)}))[name]
    except (pa.ArrowException, TypeError, OverflowError):
        # Mixed types. pandas' NaN, NA and NaT are missing.
        absent = column.isna() if hasattr(column, "isna") else [cell != cell for cell in column]
        cells = [None if gap else cell for cell, gap in zip(column, absent, strict=True)]
        return scalar_column(name, cells)
