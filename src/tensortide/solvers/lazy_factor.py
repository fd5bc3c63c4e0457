"""Changing a factor at a cost that follows the rows touched, not the rows held."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from tensortide.kernels import transforms
from tensortide.kernels.rows import lanes_of, new_rows, padded_width
from tensortide.kernels.threads import in_pieces
from tensortide.state import State, Table
from tensortide.state.factor import Factor
from tensortide.state.mode_parts import clear_rows
from tensortide.state.schema.model import (
    CARRIES,
    FACTOR,
    GENERATION,
    HAS_ERASED,
    MEMBERS,
    TRANSFORM,
)

_MAX_GENERATIONS = 32
ROWS_PER_JOB = 2**14


class LazyFactor(Factor):
    """A factor that solvers read and write in padded rows. Made empty if the state has none."""

    def __init__(self, state: State, mode: int, rank: int, dtype: DTypeLike) -> None:
        self._members, self._generation = MEMBERS.at(mode=mode), GENERATION.at(mode=mode)
        self._mode, self._erased = mode, HAS_ERASED.at(mode=mode)
        if TRANSFORM.at(mode=mode).find(state) is None:
            FACTOR.at(mode=mode).open(state, rank + 1, dtype)
            self._begin_plain(state, rank, 0)
        super().__init__(state, mode)
        self.width = padded_width(rank)
        self._lanes = lanes_of(new_rows(0, self.width, dtype))
        self._inverted = self._inverse = np.empty((0, 0))

    @property
    def written(self) -> int:
        """How many of the rows held have been."""
        return int(self._members.get(self.state).sum())

    @property
    def has_erased(self) -> bool:
        return self._erased.exists(self.state)

    def unwritten(self, rows: np.ndarray) -> np.ndarray:
        return self.table.read_or_zeros(rows)[:, -1] == 0

    def read(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """True rows, padded. Those that the factor does not hold yet are zero, as `out` must be."""
        return self._read(rows, False, out)[0]

    def _read(
        self, rows: np.ndarray, with_gram: bool, out: np.ndarray | None = None
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        table = self.table
        out = new_rows(len(rows), self.width, table.data.dtype) if out is None else out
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

    def overwrite(self, size: int, rows: np.ndarray, values: np.ndarray) -> None:
        """`advance` that leaves all other rows as they are."""
        state, table = self.state, self.table
        if self._inverted is not self.transform:
            self.advance(size, np.eye(self.rank), rows, values, np.ones(self.rank))
            self._inverted, unchanged = self.transform, (np.eye(self.rank), np.ones(self.rank))
            self._inverse = transforms.compose(self.transform, *unchanged, self.width)[1]
            return
        table.grow(size)
        members = transforms.count_out(table.data, table.first, rows, self._members.get(state))
        self._write(rows, values, self._inverse, members)
        self._members.set(state, members)

    def drop_before(self, first: int) -> None:
        self._count_out(np.arange(self.table.first, min(first, self.table.size)))
        self.table.drop_before(first)

    def erase(self, rows: np.ndarray) -> None:
        """Make these rows unwritten again."""
        self._count_out(rows)
        clear_rows(self.state, FACTOR.at(mode=self._mode), rows)
        self._erased.set(self.state, True)

    def rescale(self, scales: np.ndarray) -> None:
        """Multiply every column by its float64 scale."""
        none, values = np.empty(0, np.int64), new_rows(0, self.width, self.table.data.dtype)
        self.advance(self.table.size, np.eye(self.rank), none, values, scales)

    def remix(self, matrix: np.ndarray, draw: Callable[..., np.ndarray] | None = None) -> None:
        """Rewrite every row as itself times `matrix`. With another rank, this object is spent.

        Columns that come from no other are filled from `draw(size=...)`, and get norm 1.
        """
        state, table, rank = self.state, self.table, matrix.shape[1]
        written, data = (
            table.data[:, -1] > 0,
            np.zeros((len(table.data), rank + 1), table.data.dtype),
        )
        data[:, :-1], data[:, -1] = self.dense() @ matrix, written
        fallback = None if self.fallback is None else self.fallback @ matrix
        if draw and written.any():
            unused = np.flatnonzero(~matrix.any(axis=0))
            values = draw(size=(np.count_nonzero(written), len(unused)))
            data[np.ix_(written, unused)] = values = values / np.linalg.norm(values, axis=0)
            if fallback is not None:
                fallback[unused] = values.mean(axis=0)
        if fallback is not None:
            self._fallback.set(state, fallback)
        if rank == self.rank:
            table.write(np.arange(table.first, table.size), data)
        else:
            FACTOR.at(mode=self._mode).set(state, Table.of(data, table.first))
        self._begin_plain(state, rank, int(written.sum()))

    def _begin_plain(self, state: State, rank: int, written: int) -> None:
        """With one generation, whose stored rows are the true ones."""
        TRANSFORM.at(mode=self._mode).set(state, np.eye(rank))
        CARRIES.at(mode=self._mode).set(state, np.stack([np.zeros((rank, rank)), np.eye(rank)]))
        members = np.zeros(_MAX_GENERATIONS + 1, np.int64)
        members[1] = written
        self._members.set(state, members)
        self._generation.set(state, 1)

    def _count_out(self, rows: np.ndarray) -> None:
        table, members = self.table, self._members.get(self.state)
        self._members.set(self.state, transforms.count_out(table.data, table.first, rows, members))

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
