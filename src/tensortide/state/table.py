"""A table of rows that grows at the end, can be cut at the front and knows what changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensortide.core.positions import distinct


class Table:
    """Rows `first` to `size` - 1. A row keeps its number for good, and new rows are zero."""

    def __init__(self, columns: int, dtype: DTypeLike, first: int = 0) -> None:
        self.first = self.size = first
        self._origin = first
        self._buffer = np.zeros((0, columns), dtype)
        self._changes: list[np.ndarray] | None = None
        self._overwritten: list[tuple[np.ndarray, np.ndarray]] | None = None
        self.data = self._buffer
        """A view of the rows held: row i is `data[i - first]`. Call `mark` before writing to it."""

    @classmethod
    def of(cls, data: np.ndarray, first: int = 0) -> "Table":
        """A table that takes over `data`, which must be writable and C-contiguous."""
        table = cls(data.shape[1], data.dtype, first)
        table._buffer = table.data = data
        table.size = first + len(data)
        return table

    def __reduce__(self) -> tuple[Any, ...]:
        """A plain copy would part `data` from the buffer that it is a view of."""
        return _copied, (self.data, self.first)

    def grow(self, size: int) -> None:
        if size > self.size:
            self.reserve(size)
            self._hold(self.first, size)

    def reserve(self, size: int) -> None:
        """Allocate what growing to `size` takes."""
        if size - self._origin > len(self._buffer):
            # Doubling makes growth cost a constant per row; spare pages stay untouched.
            capacity = max(size - self.first, 2 * len(self.data))
            buffer = np.zeros((capacity, self.data.shape[1]), self.data.dtype)
            buffer[: len(self.data)] = self.data
            self._buffer, self._origin = buffer, self.first
            self._hold(self.first, self.size)

    def drop_before(self, first: int) -> None:
        self._hold(min(max(first, self.first), self.size), self.size)

    def clear(self) -> None:
        """Hold no rows. It has to grow to its old size again before it is stored."""
        self.mark(np.arange(self.first, self.size))
        self.data[:] = 0
        self._hold(self.first, self.first)

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.data.take(rows - self.first, axis=0)

    def read_or_zeros(self, rows: np.ndarray) -> np.ndarray:
        """With zeros for the rows that are not held."""
        result = np.zeros((len(rows), self.data.shape[1]), self.data.dtype)
        held = (rows >= self.first) & (rows < self.size)
        result[held] = self.read(rows[held])
        return result

    def append(self, values: np.ndarray) -> None:
        rows = np.arange(self.size, self.size + len(values))
        self.grow(self.size + len(values))
        self.write(rows, values)

    def write(self, rows: np.ndarray, values: np.ndarray) -> None:
        self.mark(rows)
        self.data[rows - self.first] = values

    @property
    def is_watched(self) -> bool:
        """Whether `mark` keeps the rows' numbers for `take_changes`."""
        return self._changes is not None

    @property
    def is_restorable(self) -> bool:
        """Whether `mark` keeps the rows as they are, to put them back after an error."""
        return self._overwritten is not None

    def mark(self, rows: np.ndarray) -> None:
        if self._changes is not None:
            self._changes.append(rows)
        if self._overwritten is not None:
            self._overwritten.append((rows, self.read(rows)))

    @contextmanager
    def restored_on_error(self) -> Iterator[None]:
        buffer, origin, first, size = self._buffer, self._origin, self.first, self.size
        outer = self._overwritten
        self._overwritten = overwritten = [] if outer is None else outer
        earlier = len(overwritten)
        try:
            yield
        except BaseException:
            self._buffer, self._origin = buffer, origin
            while len(overwritten) > earlier:
                rows, values = overwritten.pop()
                fitting = rows - origin < len(buffer)
                buffer[rows[fitting] - origin] = values[fitting]
            self._hold(first, size)
            raise
        finally:
            self._overwritten = outer

    def take_changes(self) -> np.ndarray:
        """The sorted rows written since the last call; on the first call, all rows.

        Changes are only recorded once somebody has asked for them.
        """
        changes, self._changes = self._changes, []
        if changes is None:
            return np.arange(self.first, self.size)
        rows = distinct(np.concatenate([np.empty(0, np.int64), *changes]))
        return rows[(rows >= self.first) & (rows < self.size)]

    def _hold(self, first: int, size: int) -> None:
        self.first, self.size = first, size
        self.data = self._buffer[first - self._origin : size - self._origin]


def _copied(data: np.ndarray, first: int) -> Table:
    return Table.of(np.array(data, order="C"), first)
