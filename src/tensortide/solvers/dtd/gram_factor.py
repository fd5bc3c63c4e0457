"""A lazy factor that also knows its Gram matrix."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from tensortide.kernels import transforms
from tensortide.kernels.rows import new_rows, padded_width
from tensortide.kernels.threads import in_pieces, spans
from tensortide.solvers.lazy_factor import ROWS_PER_JOB, LazyFactor
from tensortide.state import State
from tensortide.state.schema.solvers import GRAM, GRAM_WRITES, RETIRED_GRAM

# A Gram kept by subtraction drifts. Recomputing it after this many writes per row held adds a
# constant cost per write.
_WRITES_BETWEEN_RECOUNTS = 16


class GramFactor(LazyFactor):
    """The Gram is that of the rows exactly as they are stored, to float64's precision.

    With float32's, what remains after subtracting touched rows can be indefinite, and least
    squares on a singular Gram then diverges.
    """

    def __init__(self, state: State, mode: int, rank: int, dtype: DTypeLike) -> None:
        super().__init__(state, mode, rank, dtype)
        self._gram, self._retired = GRAM.at(mode=mode), RETIRED_GRAM.at(mode=mode)
        self._writes = GRAM_WRITES.at(mode=mode)
        if self._gram.find(state) is None:
            self._gram.set(state, np.zeros((self.width, self.width)))
            self._writes.set(state, 0)

    @property
    def gram(self) -> np.ndarray:
        """Padded, and including rows that were dropped."""
        return self._gram.get(self.state)

    @property
    def retired_gram(self) -> np.ndarray:
        retired = self._retired.find(self.state)
        return np.zeros((self.width, self.width)) if retired is None else retired

    def split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows as `read` gives them, and the Gram of all others."""
        true_rows, grams = self._read(rows, with_gram=True)
        return true_rows, self._gram.get(self.state) - sum(grams[1:], grams[0])

    def rejoin(
        self,
        size: int,
        step: np.ndarray,
        rows: np.ndarray,
        values: np.ndarray,
        scales: np.ndarray,
        untouched: np.ndarray,
    ) -> None:
        """`advance`, given the Gram that `split` gave for the same rows."""
        state, table = self.state, self.table
        rewrote_others = self.advance(size, step, rows, values, scales)
        if (retired := self._retired.find(state)) is not None:
            self._retired.set(state, transforms.moved_gram(retired, step, scales))
        writes = self._writes.get(state) + len(rows)
        if rewrote_others or writes >= _WRITES_BETWEEN_RECOUNTS * len(table.data):
            gram, writes = self._count_below(table.size), 0
        else:
            shared = table.data, table.first, self.transform, self.width
            grams = in_pieces(transforms.written_gram, ROWS_PER_JOB, (rows,), *shared)
            gram = sum(grams, transforms.moved_gram(untouched, step, scales))
        self._gram.set(state, gram)
        self._writes.set(state, writes)

    def drop_before(self, first: int) -> None:
        self._retired.set(self.state, self._count_below(first))
        super().drop_before(first)

    def erase(self, rows: np.ndarray) -> None:
        self._gram.set(self.state, self.split(rows)[1])
        self._writes.set(self.state, self._writes.get(self.state) + len(rows))
        super().erase(rows)

    def rescale(self, scales: np.ndarray) -> None:
        none, values = np.empty(0, np.int64), new_rows(0, self.width, self.table.data.dtype)
        self.rejoin(self.table.size, np.eye(self.rank), none, values, scales, self.gram)

    def remix(self, matrix: np.ndarray, draw: Callable[..., np.ndarray] | None = None) -> None:
        state, dtype = self.state, self.table.data.dtype
        if (retired := self._retired.find(state)) is not None:
            self._retired.set(state, remixed_gram(retired, matrix))
        super().remix(matrix, draw)
        remixed = GramFactor(state, self._mode, matrix.shape[1], dtype)
        self._gram.set(state, remixed._count_below(self.table.size))
        self._writes.set(state, 0)

    def _count_below(self, stop: int) -> np.ndarray:
        first, gram = self.table.first, self.retired_gram
        for span in spans(stop - first, 16 * ROWS_PER_JOB):
            rows = np.arange(first + span.start, first + span.stop)
            gram = sum(self._read(rows, with_gram=True)[1], gram)
        return gram


def remixed_gram(gram: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The padded Gram of rows after they are multiplied by an unpadded matrix."""
    old, new = matrix.shape
    return np.pad(matrix.T @ gram[:old, :old] @ matrix, (0, padded_width(new) - new))
