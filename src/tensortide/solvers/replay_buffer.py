"""The entries of the newest batches, kept so that they can be fitted again."""

from bisect import bisect_right

import numpy as np
from numpy.typing import DTypeLike

from tensortide.backends.batch import Batch
from tensortide.core.settings import Merge
from tensortide.kernels.jit import kernel
from tensortide.state import State
from tensortide.state.mode_parts import blank_entries
from tensortide.state.schema.model import ORDER
from tensortide.state.schema.solvers import REPLAY_ENTRIES, REPLAY_FIRST_STEP
from tensortide.tensor.entries import Entries, gather_entries

MAX_ENTRIES = 2**17
MAX_BATCHES = 128


class ReplayBuffer:
    """Entries in the order in which they came, with values of one dtype."""

    def __init__(self, state: State, dtype: DTypeLike) -> None:
        self._state, self._order, self._dtype = state, ORDER.get(state), np.dtype(dtype)
        REPLAY_ENTRIES.open(state, self._order + 1 + self._dtype.itemsize // 4, np.int32)

    def __len__(self) -> int:
        return len(self._records)

    @property
    def coords(self) -> np.ndarray:
        """A view, int32 (count, order)."""
        return self._records[:, : self._order]

    @property
    def values(self) -> np.ndarray:
        """A view."""
        return self._records[:, self._order + 1 :].view(self._dtype)[:, 0]

    def append(self, entries: Batch) -> None:
        entries = entries.fetch()
        table, order, count = REPLAY_ENTRIES.get(self._state), self._order, entries.nnz
        batch = table.data.item(-1, order) + 1 if len(table.data) else 0
        table.grow(table.size + count)
        table.mark(np.arange(table.size - count, table.size))
        bits = np.ascontiguousarray(entries.values, self._dtype).view(np.int32)
        _write_records(table.data[-count:], entries.rows, entries.cells, batch, bits)

    def erase(self, mode: int, rows: np.ndarray) -> int:
        """Returns how many entries that were. Their records stay, with ids of -1."""
        return blank_entries(self._state, REPLAY_ENTRIES, mode, rows)

    def drop_oldest(self, count: int) -> None:
        table = REPLAY_ENTRIES.get(self._state)
        table.drop_before(table.first + count)

    @property
    def _records(self) -> np.ndarray:
        return REPLAY_ENTRIES.get(self._state).data


@kernel
def _write_records(
    records: np.ndarray,
    rows: tuple[np.ndarray, ...],
    cells: np.ndarray,
    batch: int,
    bits: np.ndarray,
) -> None:
    order, words = len(rows), len(bits) // len(records)
    for entry in range(len(records)):
        for mode in range(order):
            records[entry, mode] = rows[mode][cells[entry, mode]]
        records[entry, order] = batch
        for word in range(words):
            records[entry, order + 1 + word] = bits[entry * words + word]


class SlidingReplayBuffer(ReplayBuffer):
    """Holds every entry of the time steps from some step on, within the two limits."""

    def takes(self, entries: Batch) -> bool:
        newest = entries.rows[-1].item(-1)
        return entries.nnz <= MAX_ENTRIES and newest >= self._first_step

    def add(self, entries: Batch) -> None:
        if not self.takes(entries):
            self.forget_before(entries.rows[-1].item(-1) + 1)
            return
        self.append(entries)
        while self._is_overfull():
            count, newest = self._oldest_batch()
            self.drop_oldest(count)
            self.forget_before(newest + 1)

    def forget_before(self, step: int) -> None:
        step = max(step, self._first_step)
        REPLAY_FIRST_STEP.set(self._state, step)
        # The first entry is a cheap way to see that a batch stays.
        while len(records := self._records) and records.item(0, self._order - 1) < step:
            count, newest = self._oldest_batch()
            if newest >= step:
                break
            self.drop_oldest(count)

    def entries(self, merge: Merge = "sum") -> Entries | None:
        """All that is held, as one batch."""
        # Late entries may belong to steps whose other entries are gone.
        whole = (self.coords[:, -1] >= self._first_step) & (self.coords[:, 0] >= 0)
        if not whole.any():
            return None
        coords = self.coords.compress(whole, axis=0).astype(np.int64)
        return gather_entries(coords, self.values[whole], merge, self._dtype)

    @property
    def _first_step(self) -> int:
        return REPLAY_FIRST_STEP.get(self._state, 0)

    def _is_overfull(self) -> bool:
        records, batch = self._records, self._order
        later_batches = records.item(-1, batch) - records.item(0, batch) if len(records) else 0
        return len(records) > MAX_ENTRIES or later_batches >= MAX_BATCHES

    def _oldest_batch(self) -> tuple[int, int]:
        """Its number of entries, and its newest time step."""
        records = self._records
        # numpy's search would first copy the whole column.
        batches = records[:, self._order].data
        count = bisect_right(batches, batches[0])
        steps = records[:count, self._order - 1]
        return count, steps.item(steps.argmax())
