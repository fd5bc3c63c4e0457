"""What stands in a snapshot for the tables and ids that are left in Redis."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensortide.state.schema.model import FACTOR
from tensortide.store.layout import TableShape
from tensortide.store.remote_reader import NotHeld, RemoteReader

MOST_FETCHED = 10_000
"""More rows at once would hold Redis up."""


class RemoteTable:
    """Has a table's size. A factor gives a few rows too; any other use raises `NotHeld`."""

    def __init__(self, reader: RemoteReader, name: str, shape: TableShape) -> None:
        self._reader, self.name, self.stored_shape = reader, name, shape
        self.first, self.size = shape.first, shape.size
        self._is_factor = FACTOR.matching(name) is not None

    @property
    def data(self) -> "_RemoteData":
        if not self._is_factor:
            raise self.not_held()
        return _RemoteData(self)

    def read(self, rows: np.ndarray) -> np.ndarray:
        if not self._is_factor or len(rows) > MOST_FETCHED:
            raise self.not_held()
        return self._reader.table_rows(self.name, rows)

    def read_or_zeros(self, rows: np.ndarray) -> np.ndarray:
        held = (rows >= self.first) & (rows < self.size)
        result = np.zeros((len(rows), self.stored_shape.columns), self.stored_shape.dtype)
        result[held] = self.read(rows[held])
        return result

    def not_held(self) -> NotHeld:
        return NotHeld(f"table:{self.name}")


class _RemoteData:
    """Has the shape and type of a factor's `data`, and gives a column of a few rows."""

    def __init__(self, table: RemoteTable) -> None:
        self._table, self.dtype = table, np.dtype(table.stored_shape.dtype)
        self.shape = table.size - table.first, table.stored_shape.columns

    def __getitem__(self, places: Any) -> np.ndarray:
        if not (isinstance(places, tuple) and isinstance(places[0], np.ndarray)):
            raise self._table.not_held()
        return self._table.read(places[0] + self._table.first)[:, places[1]]

    def __len__(self) -> int:
        raise self._table.not_held()


class RemoteIds:
    """Has the length of a mode's ids, and gives those of a few rows."""

    def __init__(self, reader: RemoteReader, mode: int, count: int, known: dict[int, str]) -> None:
        self._reader, self._mode, self._count, self._known = reader, mode, count, known

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: int | slice) -> str:
        if isinstance(row, slice):
            raise self._not_held()
        return self.of([row])[0]

    def __iter__(self) -> Iterator[str]:
        raise self._not_held()

    def of(self, rows: Sequence[int]) -> list[str]:
        missing = list({row for row in rows if row not in self._known})
        if len(missing) > MOST_FETCHED:
            raise self._not_held()
        names = self._reader.names(self._mode, missing) if missing else []
        fetched = dict(zip(missing, names, strict=True))
        if len(self._known) < 2 * MOST_FETCHED:
            self._known.update(fetched)
        return [fetched[row] if row in fetched else self._known[row] for row in rows]

    def _not_held(self) -> NotHeld:
        return NotHeld(f"ids:{self._mode}")
