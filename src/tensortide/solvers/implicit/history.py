"""Adding a batch to the histories of one mode's rows, at a cost that follows the batch."""

from typing import NamedTuple

import numpy as np

from tensortide.core.positions import in_ranges
from tensortide.kernels import row_histories
from tensortide.kernels.threads import spans
from tensortide.state import State
from tensortide.state.history import CAPACITY, KINDS, LENGTH, MERGED, SIZES, START, make_entries
from tensortide.state.keys import ArrayKey, TableKey
from tensortide.tensor.entries import Block, Entries, group_by_slice

# An entry is written column by column, so those being made should stay in the processor's cache.
_CELLS_AT_ONCE = 2**14


class Lists(NamedTuple):
    """rows[i] has entries[starts[i]:stops[i]]."""

    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    entries: np.ndarray


class Grouped(NamedTuple):
    """A batch's entries, by the slices of one mode."""

    block: Block
    rows: tuple[np.ndarray, ...]
    """The rows of each mode's slices."""
    mode: int

    @classmethod
    def of(cls, entries: Entries, mode: int) -> "Grouped":
        return cls(group_by_slice(entries, mode), entries.rows, mode)

    def slices_of(self, mode: int) -> np.ndarray:
        return self.block.indices[:, mode - (mode > self.mode)]

    def rows_of(self, mode: int, entries: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.rows[mode].take(self.slices_of(mode)[entries])

    def lists(self, partners: list[int], positions: np.ndarray, kinds: list[np.ndarray]) -> Lists:
        """As entries of histories. `positions` has that of each time slice."""
        _, starts, stops, indices, values = self.block

        def made(piece: slice) -> np.ndarray:
            rows = [self.rows_of(mode, piece) for mode in partners]
            times = positions.take(indices[piece, -1])
            return make_entries(rows, times, values[piece], [bits[piece] for bits in kinds])

        if len(values) <= _CELLS_AT_ONCE:
            entries = made(slice(None))
        else:
            entries = np.empty((len(values), len(partners) + KINDS + len(kinds)), np.int32)
            for piece in spans(len(values), _CELLS_AT_ONCE):
                entries[piece] = made(piece)
        return Lists(self.rows[self.mode], starts.astype(np.int64), stops.astype(np.int64), entries)


class Addition(NamedTuple):
    """What is to be stored for some rows."""

    lists: Lists
    slots: np.ndarray
    """Theirs, as they are."""
    is_merged: np.ndarray
    """Whose lists are their whole histories. The others are to be appended."""


class HistoryWriter:
    def __init__(
        self, state: State, keys: tuple[TableKey, TableKey, ArrayKey], partners: int, kinds: int = 0
    ) -> None:
        slots, entries, self._free = keys
        self._state, self.partners = state, partners
        self.slots = slots.open(state, MERGED + 1, np.int64)
        self._entries = entries.open(state, partners + KINDS + kinds, np.int32)
        if self._free.find(state) is None:
            self._free.set(state, np.full(len(SIZES), -1))
        self._scratch = np.empty(0, np.uint32)

    def scratch(self, size: int) -> np.ndarray:
        """Any numbers, at least so many. Fresh memory would cost a page fault for each row."""
        if len(self._scratch) < size:
            self._scratch = np.empty(2 * size, np.uint32)
        return self._scratch

    def prepare(
        self, new: Lists, slots: np.ndarray, is_merged: np.ndarray, newest: int
    ) -> Addition:
        """Changes nothing. A row with entries has to be merged if the new ones do not fit."""
        rows, starts, stops, entries = new
        merged = row_histories.merge(
            self._entries.data, slots, is_merged, entries, starts, stops, self.partners, newest
        )
        return Addition(Lists(rows, *merged), slots, is_merged)

    def add(self, addition: Addition) -> None:
        (rows, starts, stops, entries), slots, is_merged = addition
        table, free, partners = self._entries, self._free.get(self._state).copy(), self.partners
        if table.is_restorable:
            table.mark(_rooms(slots))
        changed, size = row_histories.reserve(
            table.data, slots, free, is_merged, starts, stops, partners
        )
        table.grow(size)
        if table.is_restorable:
            table.mark(_rooms(slots))
        row_histories.write(table.data, slots, is_merged, starts, stops, entries, partners, changed)
        table.note_written(changed)
        self.slots.write(rows, slots)
        self._free.set(self._state, free)

    def erase(self, rows: np.ndarray, newest: int) -> np.ndarray:
        """Empty these rows' histories and give up their room. Returns the entries that they had."""
        had = self._whole(rows, newest)
        self.add(had._replace(lists=had.lists._replace(stops=had.lists.starts)))
        return had.lists.entries

    def erase_partners(
        self, rows: np.ndarray, column: int, erased: np.ndarray, newest: int
    ) -> None:
        """Take out of these rows' histories the entries that have an erased row in a column."""
        whole = self._whole(rows, newest)
        _, starts, stops, entries = whole.lists
        kept = ~np.isin(entries[:, column], erased)
        places = np.append(0, kept.cumsum())
        # What was new stays so, or a row that keeps losing entries would never be solved again.
        unsolved = whole.slots[:, LENGTH] - whole.slots[:, MERGED]
        self.add(whole._replace(lists=Lists(rows, places[starts], places[stops], entries[kept])))
        self.slots.data[rows, MERGED] = np.maximum(self.slots.data[rows, LENGTH] - unsolved, 0)

    def _whole(self, rows: np.ndarray, newest: int) -> Addition:
        nothing = np.zeros(len(rows), np.int64)
        new = Lists(rows, nothing, nothing, self._entries.data[:0])
        return self.prepare(new, self.slots.read(rows), np.ones(len(rows), bool), newest)


def _rooms(slots: np.ndarray) -> np.ndarray:
    return in_ranges(slots[:, START] + slots[:, CAPACITY], slots[:, CAPACITY])
