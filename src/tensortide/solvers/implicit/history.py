"""Adding a batch to the histories of one mode's rows, at a cost that follows the batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortide.core.positions import distinct, in_runs
from tensortide.kernels import row_histories
from tensortide.kernels.row_histories import BY_OWNER, NOTHING
from tensortide.kernels.sorting import count_slices
from tensortide.state import State
from tensortide.state.history import (
    LENGTH,
    LOG_COLUMNS,
    MOST_LOG_ROWS,
    NO_OWNER,
    NUMBERS,
    OWNER,
    SHAPE,
    SLOT_COLUMNS,
    as_stamps,
)
from tensortide.state.keys import TableKey, ValueKey
from tensortide.tensor.entries import Entries

# So many stay in the processor's cache from being merged until they are stored.
_ENTRIES_AT_ONCE = 2**16
# Past this multiple of the rows in use, the log is cut from the front. That gets so many times the
# work that has lengthened the log, which is enough to keep up.
_MOST_WASTE, _CUTTING_SHARE, _LEAST_CUT = 1.5, 8, 512


class StampedBatch(NamedTuple):
    """A batch, as histories take it."""

    entries: Entries
    """With float32 values."""
    counts: list[np.ndarray]
    """For each mode but time, how many entries each slice has."""
    stamps: np.ndarray
    """Of the time slices."""
    newest: int

    @classmethod
    def of(cls, entries: Entries, positions: np.ndarray, newest: int) -> "StampedBatch":
        counts = [np.zeros(len(rows), np.uint32) for rows in entries.rows[:-1]]
        for mode, own in enumerate(counts):
            count_slices(entries.cells, mode, own)
        return cls(entries, counts, as_stamps(positions), newest)


class _ErasedRows(NamedTuple):
    """As `row_histories.find_erased` takes it."""

    column: int = NOTHING
    is_erased: np.ndarray = np.zeros(0, bool)
    bits: int = 0


_NO_ERASURE = _ErasedRows()


class HistoryWriter:
    """For the rows of `mode`. An entry has a row of each of `partners`, and bits for each of
    `kinds`. Each slot is followed by `more` columns that are the caller's."""

    def __init__(
        self,
        state: State,
        keys: tuple[TableKey, TableKey, ValueKey[int]],
        mode: int,
        partners: Sequence[int],
        kinds: Sequence[int] = (),
        more: int = 0,
    ) -> None:
        slots, log, self._used = keys
        self._state, self._mode, self.others = state, mode, (*partners, *kinds)
        self.partners, self.width = len(partners), len(self.others) + NUMBERS
        self.slots = slots.open(state, SLOT_COLUMNS + more, np.int32)
        self.log = log.open(state, LOG_COLUMNS, np.int32)

    def add(self, stamped: StampedBatch, size: int, kinds: Sequence[np.ndarray] = ()) -> None:
        """`size` is the mode's. `kinds` has the int64 bits of each slice of those modes."""
        (all_rows, cells, values), counts, stamps, newest = stamped
        mode, log, slots, others = self._mode, self.log, self.slots, self.others
        rows, start = all_rows[mode], log.size
        added = row_histories.room(counts[mode], self.width, len(stamps))
        slots.grow(size)
        slots.mark(rows)
        codes = *(all_rows[n] for n in others[: self.partners]), *kinds
        are_distinct = len(stamps) == 1 and len(all_rows) == self.partners + 2
        batch = rows, counts[mode], cells, values, mode, others, codes, stamps
        due = row_histories.append(self._extend(added), start, slots.data, *batch, are_distinct)
        used = self._used.get(self._state, 0) + added
        if len(due):
            used += self._merge(due, newest, False)
        self._cut(used, log.size - start, newest)

    def written(self, start: int, stop: int) -> np.ndarray:
        """The rows whose runs were written between two earlier sizes of the log."""
        log = self.log
        runs = log.data[max(start - log.first, 0) : max(stop - log.first, 0)]
        return row_histories.find_owners(runs, self.width)

    def erase(self, mode: int, rows: np.ndarray, bits: int, newest: int) -> None:
        """Leave nothing of some rows of any mode, which reads the whole log. `bits` are theirs if
        the mode is one of the kinds."""
        log, start = self.log, self.log.size
        column = BY_OWNER if mode == self._mode else self.others.index(mode)
        if column >= self.partners and not bits:
            return
        is_erased = np.zeros(rows.max(initial=-1) + 1, bool)
        is_erased[rows] = True
        erasure = _ErasedRows(column, is_erased, bits if column >= self.partners else 0)
        runs = row_histories.find_erased(log.data, self.width, *erasure) + log.first
        owners = distinct(log.read(runs[:, 0])[:, OWNER].astype(np.int64))
        self.slots.mark(owners)
        used = self._used.get(self._state, 0) + self._merge(owners, newest, True, erasure)
        self._cut(used, log.size - start + int(np.diff(runs).sum()), newest)
        runs = runs[runs[:, 0] >= log.first]
        shapes = log.read(runs[:, 0])[:, SHAPE]
        log.write(in_runs(runs), np.zeros(1, np.int32))
        headers = runs[:, 0] - log.first
        log.data[headers, OWNER], log.data[headers, SHAPE] = NO_OWNER, shapes

    def _merge(
        self, rows: np.ndarray, newest: int, is_forced: bool, erasure: _ErasedRows = _NO_ERASURE
    ) -> int:
        """Of rows that are marked. Returns how many more rows of the log are in use."""
        log, slots, gain = self.log, self.slots.data, 0
        pieces, ends = [rows], slots[rows, LENGTH].cumsum()
        if len(rows) and ends[-1] > _ENTRIES_AT_ONCE:
            pieces = np.split(rows, np.flatnonzero(np.diff(ends // _ENTRIES_AT_ONCE)) + 1)
        for piece in pieces:
            how = self.width, self.partners, newest, is_forced, *erasure
            runs, freed = row_histories.merge(log.data, log.first, slots, piece, *how)
            self._extend(len(runs))[:] = runs
            gain += len(runs) - freed
        return gain

    def _cut(self, used: int, added: int, newest: int) -> None:
        """Move the rows that use the front of the log to its end, if too much is out of use."""
        log, work = self.log, _CUTTING_SHARE * added + _LEAST_CUT
        while work > 0 and (waste := len(log.data) - int(_MOST_WASTE * used)) > _LEAST_CUT:
            step, start = min(work, 2 * waste), log.size
            rows, end = row_histories.find_oldest(
                log.data, log.first, self.slots.data, self.width, step
            )
            self.slots.mark(rows)
            used += self._merge(rows, newest, True)
            log.drop_before(log.first + end)
            work -= end + log.size - start
        self._used.set(self._state, used)

    def _extend(self, count: int) -> np.ndarray:
        if len(self.log.data) + count > MOST_LOG_ROWS:
            raise MemoryError("the histories of one mode have reached 64 GiB; see `expire`, `seen`")
        return self.log.extend(count)
