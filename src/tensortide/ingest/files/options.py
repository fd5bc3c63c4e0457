"""What a user may have to say about a file, and what reading one gives."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from tensortide.ingest.events.fault import Fault

Advance = Callable[[int], None]
"""Told how many more rows or events are done."""


@dataclass(frozen=True)
class FileOptions:
    """None leaves a choice to the file's content, which must then settle it."""

    separator: str | None = None
    columns: tuple[str, ...] | None = None
    """The columns' names, for a file without a header."""
    decimal: str | None = None
    time_format: str | None = None
    encoding: str | None = None
    quotes: bool = True


@dataclass
class FileRows:
    """The wanted fields of some of a file's rows, under the names that the user gave."""

    frame: pl.DataFrame
    first_line: int = 1
    """The line of row 0."""
    faults: list[Fault] = field(default_factory=list)
    """Rows that are broken as a whole. One with an empty reason is blank, and nobody's loss."""
    point_is_decimal: bool = True
    """Whether the format rules out that 1.234 means 1234."""
    lines: np.ndarray | None = None
    """The line of each row, unless they follow each other."""

    def lines_of(self, rows: np.ndarray) -> np.ndarray:
        return rows + self.first_line if self.lines is None else self.lines[rows]
