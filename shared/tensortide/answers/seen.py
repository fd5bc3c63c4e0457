"""The record of which ids have occurred together in an event.

The state lists each pair of rows once, in the order in which they first met, so a commit only
appends. Indexes over that list are made in memory by whoever needs one.
"""

from itertools import combinations

import numpy as np

from tensortide.state import State, Table

PARTS = ("table:seen/",)


def table_name(mode: int, other: int) -> str:
    return f"seen/{min(mode, other)}-{max(mode, other)}"


class PairIndex:
    """Pairs as sorted 64-bit keys, with the table's column `major` in the upper half.

    The keys lie in a few runs, each much shorter than the one before, so that adding some does not
    sort them all again.
    """

    def __init__(self, table: Table, major: int = 0) -> None:
        self._table, self._major = table, major
        self._runs: list[np.ndarray] = []
        self._indexed = 0

    def partners(self, row: int) -> np.ndarray:
        """The rows of the other column that are paired with `row`."""
        bounds = np.array([row, row + 1]) << 32
        found = [run[slice(*run.searchsorted(bounds))] for run in self._current_runs()]
        return np.concatenate([bounds[:0], *found]) & 0xFFFFFFFF

    def add(self, majors: np.ndarray, minors: np.ndarray) -> None:
        """Append to the table the pairs that it lacks."""
        keys = np.sort(majors << 32 | minors)
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        for run in self._current_runs():
            keys = keys[run.take(run.searchsorted(keys), mode="clip") != keys]
        if len(keys):
            table, start = self._table, self._table.size
            table.grow(start + len(keys))
            table.data[start:, self._major] = keys >> 32
            table.data[start:, 1 - self._major] = keys & 0xFFFFFFFF
            table.mark(np.arange(start, table.size))
            self._add_run(keys)

    def _current_runs(self) -> list[np.ndarray]:
        if self._indexed < self._table.size:
            pairs = self._table.data[self._indexed :]
            keys = pairs[:, self._major].astype(np.int64) << 32 | pairs[:, 1 - self._major]
            self._add_run(np.sort(keys))
        return self._runs

    def _add_run(self, keys: np.ndarray) -> None:
        self._indexed += len(keys)
        while self._runs and len(self._runs[-1]) < max(8 * len(keys), 4096):
            keys = np.concatenate([self._runs.pop(), keys])
            # The stable sort merges two sorted halves in linear time.
            keys.sort(kind="stable")
        self._runs.append(keys)


class SeenRecorder:
    """Keeps the record for every two of `modes`."""

    def __init__(self, state: State, modes: list[int]) -> None:
        self._indexes = {
            pair: PairIndex(state.table(table_name(*pair), 2, np.int32))
            for pair in combinations(modes, 2)
        }

    def record(self, rows: tuple[np.ndarray, ...], cells: np.ndarray) -> None:
        """Takes the `rows` and `cells` of a window's entries."""
        for pair, index in self._indexes.items():
            index.add(*(rows[mode].take(cells[:, mode]) for mode in pair))
