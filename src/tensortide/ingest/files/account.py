"""What became of the rows that are no events, and what looks wrong in those that are."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tensortide.config.events import EventsConfig
from tensortide.ingest.cells import UNUSABLE, as_text
from tensortide.ingest.events.ids import Ids

_NULL_WORDS = ["NULL", "null", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "<NA>", "(null)"]


class Skipped(NamedTuple):
    reason: str
    rows: int
    example: str

    def __str__(self) -> str:
        rows = "1 row" if self.rows == 1 else f"{self.rows:,} rows"
        return f"skipped {rows}: {self.reason} ({self.example})"


def shown_row(place: str, columns: Sequence[pl.Series], row: int) -> str:
    cells = [as_text(column.slice(row, 1))[0] for column in columns]
    if all(cell is None for cell in cells):
        return place
    return f"{place}: " + ", ".join(repr((c or "").replace(UNUSABLE, "…")[:40]) for c in cells)


class NullWords:
    """Ids such as NULL and NA. They may be real, as Namibia's code is, so they are only named."""

    def __init__(self, events: EventsConfig) -> None:
        self._modes = events.modes
        self._checked = [0] * len(events.modes)
        self._codes: list[list[int]] = [[] for _ in events.modes]
        self._found: list[set[str]] = [set() for _ in events.modes]

    def look_at(self, modes: Sequence[Ids]) -> None:
        """The names must include those of earlier calls, under the same codes."""
        for mode, ids in enumerate(modes):
            first, self._checked[mode] = self._checked[mode], len(ids.names)
            new = ids.names[first:].is_in(_NULL_WORDS).arg_true()
            self._codes[mode] += [first + code for code in new]
            for code in self._codes[mode]:
                if ids.names[code] not in self._found[mode] and np.any(ids.codes == code):
                    self._found[mode].add(ids.names[code])

    def notes(self) -> Iterator[str]:
        for mode, found in zip(self._modes, self._found, strict=True):
            if found:
                words = ", ".join(map(repr, sorted(found)))
                field = mode if mode.replace(".", "_").isidentifier() else f'"{mode}"'
                yield (
                    f"{mode} has {words} among its ids; if that means missing, leave such events "
                    f"out with where: {field} not in ({words})"
                )
