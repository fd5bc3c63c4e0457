"""The one way from records to events, whether they came from Kafka, a file or a frame."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tensortide.config.root import Config
from tensortide.ingest.cells import NULL_MARK, as_lists, as_numbers, as_text
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.columns import ColumnReader
from tensortide.ingest.events.fault import Fault
from tensortide.ingest.events.times import NO_TIME
from tensortide.ingest.mapping.expression import Kind
from tensortide.ingest.mapping.plan import Mapped, RecordMapping


class Reading(NamedTuple):
    mapped: Mapped
    events: Events
    """`sources`, like the rows of `faults` and `times`, are rows of `mapped`."""
    faults: list[Fault]
    filtered: int
    times: dict[str, np.ndarray]


class RecordReader:
    """Reads each cell by itself. Raises InputError if the configuration cannot be used."""

    most_failures = np.inf
    """Of one expression in a batch. Each costs another evaluation."""

    def __init__(self, config: Config, remember_ids: bool = False) -> None:
        self.plan = RecordMapping(config.events)
        self.columns = ColumnReader(config, remember_ids)
        self._events = config.events

    def read(self, records: pl.DataFrame) -> Reading:
        """`records` has the plan's inputs."""
        events = self._events
        mapped = self.plan.apply(records, self._convert, self.most_failures)
        frame = pl.DataFrame({field: mapped[field] for field in events.used_fields})
        times = {field: self.read_times(frame[field], mapped) for field in events.time_fields}
        values = self.read_numbers(frame[events.value], mapped) if events.value else None
        found, faults = self.columns.assemble(frame, times, values, mapped.faults)
        too_early = len(frame) - len(found) - sum(len(fault.rows) for fault in faults)
        return Reading(mapped, found, faults, mapped.filtered + too_early, times)

    def read_times(self, column: pl.Series, mapped: Mapped) -> np.ndarray:
        return self.columns.times.read(column)

    def read_numbers(self, column: pl.Series, mapped: Mapped) -> pl.Series:
        return as_numbers(column)

    def _convert(self, column: pl.Series, kind: Kind, mapped: Mapped) -> pl.Series:
        if kind == "number" and column.dtype == pl.Datetime:
            return column.dt.epoch("us") / 1000
        if kind == "number":
            numbers = self.read_numbers(column, mapped)
            return numbers.fill_nan(None) if np.isnan(numbers.to_numpy()).any() else numbers
        if kind == "truth":
            return as_numbers(column).fill_nan(None) != 0
        if kind == "list":
            return as_lists(column).cast(pl.List(pl.String), strict=False)
        if kind == "time":
            times = self.read_times(column, mapped)
            wall = self.columns.times.wall_clock(times).dt.replace_time_zone(None)
            return wall.set(pl.Series(times == NO_TIME), None)
        texts = as_text(column)
        return texts.set(marked, None) if (marked := texts == NULL_MARK).any() else texts
