"""Records whose columns may settle what one cell cannot: those of files and frames."""

from collections import defaultdict

import numpy as np
import polars as pl
from msgspec.structs import replace

from tensortide.config.root import Config
from tensortide.ingest.events.records import Reading, RecordReader
from tensortide.ingest.files.dates import SPREADSHEET, read_dates
from tensortide.ingest.files.evidence import ColumnEvidence, Lines
from tensortide.ingest.files.numbers import read_numbers
from tensortide.ingest.files.options import FileOptions, FileRows
from tensortide.ingest.mapping.plan import Mapped


class TableReader(RecordReader):
    """What one part of a table has shown holds for the others."""

    most_failures = 1000

    def __init__(self, config: Config, options: FileOptions, remember_ids: bool = False) -> None:
        self._time_format = options.time_format or config.events.time_format
        if self._time_format != SPREADSHEET:
            # So that the option is checked, and named in reasons, as the configuration's key is.
            config = replace(config, events=replace(config.events, time_format=self._time_format))
        super().__init__(config, remember_ids)
        self._decimal = options.decimal
        self._evidence: dict[str, ColumnEvidence] = defaultdict(ColumnEvidence)
        self._part = FileRows(pl.DataFrame())

    def read_part(self, part: FileRows) -> Reading:
        """Raises UnsettledError if the part has to wait for others."""
        self._part = part
        return self.read(part.frame)

    def read_times(self, column: pl.Series, mapped: Mapped) -> np.ndarray:
        lines, evidence = self._lines(mapped), self._evidence[column.name]
        return read_dates(column, self.columns.calendar, self._time_format, lines, evidence)

    def read_numbers(self, column: pl.Series, mapped: Mapped) -> pl.Series:
        lines, evidence = self._lines(mapped), self._evidence[column.name]
        return read_numbers(column, self._decimal, self._part.point_is_decimal, lines, evidence)

    def _lines(self, mapped: Mapped) -> Lines:
        if mapped.kept is None and mapped.records is None and self._part.lines is None:
            return self._part.first_line
        return self._part.lines_of(mapped.origins(np.arange(mapped.rows)))
