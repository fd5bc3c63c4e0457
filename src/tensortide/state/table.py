"""A table of rows that grows at the end, can be cut at the front and knows what changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensortide.core.positions import in_runs, joined, union
from tensortide.state.row_memory import rearranged, zeroed


class Table:
    """Rows `first` to `size` - 1. A row keeps its number for good, and new rows are zero."""

    def __init__(self, columns: int, dtype: DTypeLike, first: int = 0) -> None:
        self.first = self.size = first
        self._origin = first
        self._buffer = np.zeros((0, columns), dtype)
        self._memory: mmap | None = None
        self._changes: list[np.ndarray] | None = None
        self._changed_runs: list[np.ndarray] = []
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
        if size - self._origin <= len(self._buffer):
            return
        if self._memory is not None:
            self._make_room_in_place(self._memory, size)
        if size - self._origin > len(self._buffer):
            # Doubling makes growth cost a constant per row; spare pages stay untouched.
            buffer, self._memory = zeroed(max(size - self.first, 2 * len(self.data)), self.data)
            buffer[: len(self.data)] = self.data
            self._buffer, self._origin = buffer, self.first
            self._hold(self.first, self.size)

    def _make_room_in_place(self, memory: mmap, size: int) -> None:
        held, dropped = len(self.data), self.first - self._origin
        rows = max(size - self.first, held * 5 // 4, len(self._buffer))
        self._buffer = self.data = self.data[:0].copy()
        self._buffer, is_done = rearranged(memory, dropped, held, rows, self.data)
        self._origin = self.first if is_done else self._origin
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
        if not len(self.data):
            return np.zeros((len(rows), self.data.shape[1]), self.data.dtype)
        places = np.subtract(rows, self.first, dtype=np.int64)
        result = self.data.take(places, axis=0, mode="clip")
        # A place below zero is large without its sign.
        result[places.view(np.uint64) >= len(self.data)] = 0
        return result

    def append(self, values: np.ndarray) -> None:
        rows = np.arange(self.size, self.size + len(values))
        self.grow(self.size + len(values))
        self.write(rows, values)

    def extend(self, count: int) -> np.ndarray:
        """So many new rows, all of which the caller writes: an error may have left them written."""
        start = self.size
        self.grow(start + count)
        if self._changes is not None:
            self._changed_runs.append(np.array([[start, self.size]]))
        return self.data[start - self.first :]

    def write(self, rows: np.ndarray, values: np.ndarray) -> None:
        self.mark(rows)
        self.data[rows - self.first] = values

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
        memory, outer = self._memory, self._overwritten
        self._overwritten = overwritten = [] if outer is None else outer
        earlier = len(overwritten)
        try:
            yield
        except BaseException:
            self._buffer, self._memory, self._origin = buffer, memory, origin
            while len(overwritten) > earlier:
                rows, values = overwritten.pop()
                fitting = rows - origin < len(buffer)
                buffer[rows[fitting] - origin] = values[fitting]
            self._hold(first, size)
            raise
        finally:
            self._overwritten = outer

    def take_changed_runs(self, gap: int = 0) -> np.ndarray:
        """The starts and stops of the rows written since the last call, with up to `gap` others
        between two of them; on the first call, of all rows.

        Changes are only recorded once somebody has asked for them.
        """
        changes, found = self._changes, self._changed_runs
        self._changes, self._changed_runs = [], []
        if changes is None:
            found = [np.array([[self.first, self.size]])]
        elif changes:
            rows = np.sort(np.concatenate(changes))
            found.append(joined(rows, rows + 1))
        if not found:
            return np.empty((0, 2), np.int64)
        runs = np.minimum(np.maximum(np.concatenate(found), self.first), self.size)
        return union(runs[runs[:, 0] < runs[:, 1]], gap)

    def take_changes(self) -> np.ndarray:
        """`take_changed_runs`, as sorted rows."""
        return in_runs(self.take_changed_runs())

    def _hold(self, first: int, size: int) -> None:
        self.first, self.size = first, size
        self.data = self._buffer[first - self._origin : size - self._origin]


def _copied(data: np.ndarray, first: int) -> Table:
    return Table.of(np.array(data, order="C"), first)
