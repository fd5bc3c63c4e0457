"""Changing a factor at a cost that follows the rows touched, not the rows held."""

import numpy as np
from numpy.typing import DTypeLike

from tensortide.kernels import transforms
from tensortide.kernels.rows import lanes_of, new_rows, padded_width
from tensortide.kernels.threads import in_pieces
from tensortide.state import State
from tensortide.state.factor import Factor
from tensortide.state.schema.model import CARRIES, FACTOR, GENERATION, MEMBERS, TRANSFORM

_MAX_GENERATIONS = 32
ROWS_PER_JOB = 2**14


class LazyFactor(Factor):
    """A factor that solvers read and write in padded rows. Made empty if the state has none."""

    def __init__(self, state: State, mode: int, rank: int, dtype: DTypeLike) -> None:
        self._members, self._generation = MEMBERS.at(mode=mode), GENERATION.at(mode=mode)
        if TRANSFORM.at(mode=mode).find(state) is None:
            FACTOR.at(mode=mode).open(state, rank + 1, dtype)
            TRANSFORM.at(mode=mode).set(state, np.eye(rank))
            CARRIES.at(mode=mode).set(state, np.stack([np.zeros((rank, rank)), np.eye(rank)]))
            self._members.set(state, np.zeros(_MAX_GENERATIONS + 1, np.int64))
            self._generation.set(state, 1)
        super().__init__(state, mode)
        self.width = padded_width(rank, dtype)
        self._lanes = lanes_of(new_rows(0, self.width, dtype))

    def read(self, rows: np.ndarray) -> np.ndarray:
        """True rows, padded. Those that the factor does not hold yet are zero."""
        return self._read(rows, with_gram=False)[0]

    def _read(self, rows: np.ndarray, with_gram: bool) -> tuple[np.ndarray, list[np.ndarray]]:
        table = self.table
        out = new_rows(len(rows), self.width, table.data.dtype)
        shared = table.data, table.first, self.carries, self.transform, self._lanes, with_gram
        return out, in_pieces(transforms.read_rows, ROWS_PER_JOB, (rows, out), *shared)

    def advance(
        self, size: int, step: np.ndarray, rows: np.ndarray, values: np.ndarray, scales: np.ndarray
    ) -> bool:
        """Grow to `size`, set `rows` to padded `values`, multiply all other rows by `step`, and
        then multiply every column by its scale. `step` and `scales` are float64.

        Returns whether other rows were rewritten too, and so rounded again.
        """
        state, table = self.state, self.table
        table.grow(size)
        members = transforms.count_out(table.data, table.first, rows, self._members.get(state))
        composed, inverse, sound = transforms.compose(self.transform, step, scales, self.width)
        merging = not sound and np.count_nonzero(members) == _MAX_GENERATIONS
        if sound:
            self._transform.set(state, composed)
        else:
            self._begin_generation(composed, members, rows, merging)
            inverse = np.zeros((self.width, self.width))
            np.fill_diagonal(inverse[: self.rank], scales[: self.rank])
        self._write(rows, values, inverse, members)
        self._members.set(state, members)
        return bool(merging)

    def drop_before(self, first: int) -> None:
        table, members = self.table, self._members.get(self.state)
        dropped = np.arange(table.first, min(first, table.size))
        members = transforms.count_out(table.data, table.first, dropped, members)
        self._members.set(self.state, members)
        table.drop_before(first)

    def _begin_generation(
        self, composed: np.ndarray, members: np.ndarray, leaving: np.ndarray, merging: bool
    ) -> None:
        """Move the transform into the carries. `members` no longer counts the `leaving` rows."""
        state = self.state
        carries = np.zeros((len(members), self.rank, self.rank))
        alive = np.flatnonzero(members)
        carries[alive] = self.carries[alive] @ composed
        self._carries.set(state, carries)
        self._transform.set(state, np.eye(self.rank))

        moved = np.empty(0, np.int64)
        if merging:
            # Merging the smaller half rewrites each row a logarithmic number of times.
            smallest = alive[np.argsort(members[alive], kind="stable")[: len(alive) // 2]]
            moved = np.flatnonzero(np.isin(self.table.data[:, -1], smallest)) + self.table.first
            moved = np.setdiff1d(moved, leaving, assume_unique=True)
            members[smallest] = 0
        true_rows = self.read(moved)

        generation = 1 + int(np.argmin(members[1:] > 0))
        self._generation.set(state, generation)
        carries[members == 0] = 0
        carries[generation] = np.eye(self.rank)
        self._carries.set(state, carries[: max(generation, *alive, 0) + 1].copy())
        self._write(moved, true_rows, np.eye(self.width), members)

    def _write(
        self, rows: np.ndarray, values: np.ndarray, matrix: np.ndarray, members: np.ndarray
    ) -> None:
        table, generation = self.table, self._generation.get(self.state)
        shared = table.data, table.first, matrix, generation, self._lanes
        table.mark(rows)
        in_pieces(transforms.write_rows, ROWS_PER_JOB, (rows, values), *shared)
        members[generation] += len(rows)
