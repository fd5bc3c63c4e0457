"""What the cells of a column have shown of its spelling, over all the parts of a file."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from tensortide.errors import InputError

Lines = int | np.ndarray
"""The line of row 0, or of each row."""


class UnsettledError(InputError):
    """Cells are ambiguous, but later ones may yet settle it."""


@dataclass
class ColumnEvidence:
    examples: dict[str, str] = field(default_factory=dict)
    """For each reading, such as "day", the first cell that allows no other."""
    numeric_times: str | None = None
    """What the numbers in a column of times are."""

    def note(self, reading: str, column: pl.Series, texts: pl.Series, lines: Lines) -> None:
        if len(texts) and reading not in self.examples:
            self.examples[reading] = first_example(column, texts, lines)


def first_example(column: pl.Series, texts: pl.Series, lines: Lines) -> str:
    """The first of `texts`, with its column and line."""
    row = column.index_of(texts[0]) or 0
    line = lines + row if isinstance(lines, int) else lines[row]
    return f"{str(texts[0])!r} (column {column.name!r}, line {line:,})"
