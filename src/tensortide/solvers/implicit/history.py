"""Adding a batch to the histories of one mode's rows, at a cost that follows the batch."""

from typing import NamedTuple

import numpy as np

from tensortide.core.positions import in_ranges
from tensortide.kernels import row_histories
from tensortide.state import State
from tensortide.state.history import CAPACITY, KINDS, LENGTH, MERGED, SIZES, START, make_entries
from tensortide.state.keys import ArrayKey, TableKey
from tensortide.tensor.entries import Block, Entries, group_by_slice


class Lists(NamedTuple):
    """rows[i] has entries[starts[i]:stops[i]]."""

    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    entries: np.ndarray

    def pick(self, chosen: np.ndarray) -> "Lists":
        return Lists(self.rows[chosen], self.starts[chosen], self.stops[chosen], self.entries)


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
        rows = [self.rows_of(mode) for mode in partners]
        entries = make_entries(rows, positions.take(indices[:, -1]), values, kinds)
        return Lists(self.rows[self.mode], starts.astype(np.int64), stops.astype(np.int64), entries)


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

    def merged(self, new: Lists, slots: np.ndarray, newest: int) -> Lists:
        """The whole histories of these rows, with the new entries. Changes nothing."""
        bounds, entries = row_histories.merge(
            self._entries.data, slots, new.entries, new.starts, new.stops, self.partners, newest
        )
        return Lists(new.rows, bounds[:-1], bounds[1:], entries)

    def add(self, new: Lists, merged: Lists, newest: int) -> None:
        """Append `new` to some rows' histories, and replace those of others by `merged`."""
        slots = self.slots.read(new.rows)
        needs = slots[:, LENGTH] + new.stops - new.starts
        # Merging may free enough room, which is how a history of repeats levels off.
        is_full = (needs > slots[:, CAPACITY]) & (needs > 1)
        if is_full.any():
            self._replace(self.merged(new.pick(is_full), slots[is_full], newest))
            new, needs = new.pick(~is_full), needs[~is_full]
        self._write(new, needs, replacing=False)
        self._replace(merged)

    def erase(self, rows: np.ndarray, newest: int) -> np.ndarray:
        """Empty these rows' histories and give up their room. Returns the entries that they had."""
        had = self._whole(rows, newest)
        self._replace(had._replace(stops=had.starts))
        free, slots = self._free.get(self._state).copy(), self.slots.read(rows)
        for start, capacity in slots[slots[:, CAPACITY] > 0][:, [START, CAPACITY]]:
            kind = SIZES.searchsorted(capacity)
            self._entries.mark(np.array([start]))
            self._entries.data[start, 1], free[kind] = free[kind], start
        self._free.set(self._state, free)
        self.slots.write(rows, np.zeros_like(slots))
        return had.entries

    def erase_partners(
        self, rows: np.ndarray, column: int, erased: np.ndarray, newest: int
    ) -> None:
        """Take out of these rows' histories the entries that have an erased row in a column."""
        _, starts, stops, entries = self._whole(rows, newest)
        kept = ~np.isin(entries[:, column], erased)
        places = np.append(0, kept.cumsum())
        before = self.slots.read(rows)
        self._replace(Lists(rows, places[starts], places[stops], entries[kept]))
        # What was new stays so, or a row that keeps losing entries would never be solved again.
        unsolved = before[:, LENGTH] - before[:, MERGED]
        self.slots.data[rows, MERGED] = np.maximum(self.slots.data[rows, LENGTH] - unsolved, 0)

    def _whole(self, rows: np.ndarray, newest: int) -> Lists:
        nothing = np.zeros(len(rows), np.int64)
        new = Lists(rows, nothing, nothing, self._entries.data[:0])
        return self.merged(new, self.slots.read(rows), newest)

    def _replace(self, lists: Lists) -> None:
        lengths = lists.stops - lists.starts
        self._write(lists, lengths + lengths // 4, replacing=True)

    def _write(self, lists: Lists, needs: np.ndarray, replacing: bool) -> None:
        if not len(lists.rows):
            return
        table, (rows, starts, stops, entries) = self._entries, lists
        free = self._free.get(self._state).copy()
        rooms, size = row_histories.reserve(table.data, self.slots.data, free, rows, needs)
        table.grow(size)
        self.slots.mark(rows)
        if table.is_restorable:
            # What changes is known only afterwards, so both the old room and the new are kept.
            both = np.vstack([self.slots.read(rows)[:, [START, CAPACITY]], rooms])
            table.mark(in_ranges(both.sum(axis=1), both[:, 1]))
        target = table.data, self.slots.data, free, rows, rooms
        changed = row_histories.write(*target, entries, starts, stops, replacing, self.partners)
        self._free.set(self._state, free)
        table.note_written(changed)
