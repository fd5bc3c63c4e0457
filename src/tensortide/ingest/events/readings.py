"""Where a cell's latest reading counts, keeping a late but earlier one from replacing it."""

from bisect import bisect_left

import numpy as np

from tensortide.state import State
from tensortide.state.schema.events import READINGS
from tensortide.tensor.entries import Entries

MAX_READINGS = 2**20


class Readings:
    """The event times of the newest entries. `times` has the cells of `entries`."""

    def __init__(self, state: State) -> None:
        self._state, self._order = state, len(state.ids) + 1
        self._table = READINGS.open(state, self._order + 5, np.int32)

    def latest(self, entries: Entries, times: Entries) -> Entries:
        """With the value of a later reading for each cell that has had one."""
        order, held = self._order, self._table.data[self._first_from(entries.rows[-1].item(0)) :]
        for mode in reversed(range(order if len(held) else 0)):
            held = held[np.isin(held[:, mode], entries.rows[mode])]
        if not len(held):
            return entries
        late = np.flatnonzero(np.isin(entries.rows[-1], held[:, order - 1])[entries.cells[:, -1]])
        coords = np.vstack([entries.coords()[late], held[:, :order]])
        readings = np.column_stack([times.values[late], entries.values[late]])
        readings = np.vstack([readings, held[:, order + 1 :].copy().view(np.float64)])
        # Of two values for a cell at the same instant, the larger counts as the later.
        ranking = np.lexsort((*readings.T[::-1], *coords.T))
        ends = np.flatnonzero(np.append(np.diff(coords[ranking], axis=0).any(axis=1), True))
        winners = ranking[ends[ends.searchsorted(ranking.argsort()[: len(late)])]]
        values = entries.values.copy()
        values[late] = readings[winners, 1]
        return entries._replace(values=values)

    def record(self, entries: Entries, times: Entries, time_rows: int) -> None:
        table, order = self._table, self._order
        records = np.empty((len(entries.values), order + 5), np.int32)
        records[:, :order], records[:, order] = entries.coords(), time_rows - 1
        records[:, order + 1 :] = np.column_stack([times.values, entries.values]).view(np.int32)
        table.append(records)
        table.drop_before(table.size - MAX_READINGS)

    def drop_before(self, time_row: int) -> None:
        self._table.drop_before(self._table.first + self._first_from(time_row))

    def _first_from(self, time_row: int) -> int:
        """The place before which no record has this time row or a later one."""
        # numpy's search would first copy the whole column.
        return bisect_left(self._table.data[:, self._order].data, time_row)
