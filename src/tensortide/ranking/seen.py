"""The record of which ids have occurred together in an event.

The state lists each pair of rows once, in the order in which they first met, so a commit only
appends. Indexes over that list are made in memory by whoever needs one.
"""

from itertools import combinations

import numpy as np

from tensortide.core.positions import distinct, in_ranges
from tensortide.state import State, Table
from tensortide.state.schema.ranking import seen_pairs

_LOW_HALF = 0xFFFFFFFF
_LARGE_PRIME = 2_654_435_761


class SeenRecorder:
    """Keeps the record for every two of `modes`."""

    def __init__(self, state: State, modes: list[int]) -> None:
        self._records = {
            pair: (seen_pairs(*pair).open(state, 2, np.int32), _SortedRuns())
            for pair in combinations(modes, 2)
        }
        for table, known in self._records.values():
            known.add(np.sort(_keys(*table.data.T)))

    def record(self, rows: tuple[np.ndarray, ...], cells: np.ndarray) -> None:
        """Takes the `rows` and `cells` of a window's entries."""
        for pair, (table, known) in self._records.items():
            keys = distinct(_keys(*(rows[mode].take(cells[:, mode]) for mode in pair)))
            for run in known.runs:
                keys = keys[run.take(run.searchsorted(keys), mode="clip") != keys]
            known.add(keys)
            # Readers take a pair's place in the list for its age, which its rows must not decide.
            keys = keys[np.arange(len(keys)) * _LARGE_PRIME % max(1, len(keys))]
            table.append(np.column_stack([keys >> 32, keys & _LOW_HALF]))


class Partners:
    """The pairs in a record, by their row in `column`."""

    def __init__(self, table: Table, column: int) -> None:
        self._table, self._column = table, column
        self._places = _SortedRuns()
        self.counts = np.zeros(0, np.int32)
        """The number of pairs of each row."""

    def catch_up(self, rows: int) -> None:
        """Index the pairs that were appended. The mode now has that many rows."""
        indexed, size = self._places.count, self._table.size
        if indexed < size:
            new = self._table.data[indexed:, self._column]
            self._places.add(np.sort(_keys(new, np.arange(indexed, size))))
            self.counts = np.pad(self.counts, (0, rows - len(self.counts)))
            np.add.at(self.counts, new, np.int32(1))

    def latest(self, rows: np.ndarray, most: int = _LOW_HALF) -> tuple[np.ndarray, np.ndarray]:
        """Up to `most` of the newest pairs of each row: its position in `rows`, and their place."""
        owners, places, room = [], [], np.full(len(rows), most)
        bounds = _keys(np.column_stack([rows, rows + 1]), 0)
        for run in reversed(self._places.runs):
            starts, stops = run.searchsorted(bounds).T
            counts = np.minimum(stops - starts, room)
            room -= counts
            owners.append(np.repeat(np.arange(len(rows)), counts))
            places.append(run.take(in_ranges(stops, counts)) & _LOW_HALF)
        return np.concatenate(owners), np.concatenate(places)

    def at(self, places: np.ndarray) -> np.ndarray:
        """The other row of the pairs in these places."""
        return self._table.data.ravel().take(2 * places + (1 - self._column))


class _SortedRuns:
    """Keys in a few sorted arrays, each much shorter and newer than the one before, so that adding
    some does not sort them all again."""

    def __init__(self) -> None:
        self.runs: list[np.ndarray] = []
        self.count = 0

    def add(self, keys: np.ndarray) -> None:
        if not len(keys):
            return
        self.count += len(keys)
        while self.runs and len(self.runs[-1]) < max(8 * len(keys), 4096):
            keys = np.concatenate([self.runs.pop(), keys])
            # The stable sort merges two sorted halves in linear time.
            keys.sort(kind="stable")
        self.runs.append(keys)


def _keys(high: np.ndarray, low: np.ndarray | int) -> np.ndarray:
    return high.astype(np.int64) << 32 | low
