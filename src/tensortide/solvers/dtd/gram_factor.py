"""A lazy factor that also knows its Gram matrix."""

import numpy as np
from numpy.typing import DTypeLike

from tensortide.kernels import transforms
from tensortide.kernels.threads import in_pieces, spans
from tensortide.solvers.lazy_factor import ROWS_PER_JOB, LazyFactor
from tensortide.state import State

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
        self._gram, self._retired, self._writes = (
            f"{self.name}/{part}" for part in ("gram", "retired", "writes")
        )
        state.arrays.setdefault(self._gram, np.zeros((self.width, self.width)))
        state.meta.setdefault(self._writes, 0)

    @property
    def gram(self) -> np.ndarray:
        """Padded, and including rows that were dropped."""
        return self.state.arrays[self._gram]

    def split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows as `read` gives them, and the Gram of all others."""
        true_rows, grams = self._read(rows, with_gram=True)
        return true_rows, self.gram - sum(grams[1:], grams[0])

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
        arrays, meta, table = self.state.arrays, self.state.meta, self.table
        rewrote_others = self.advance(size, step, rows, values, scales)
        if self._retired in arrays:
            arrays[self._retired] = transforms.moved_gram(arrays[self._retired], step, scales)
        meta[self._writes] += len(rows)
        if rewrote_others or meta[self._writes] >= _WRITES_BETWEEN_RECOUNTS * len(table.data):
            meta[self._writes] = 0
            arrays[self._gram] = self._count_below(table.size)
        else:
            shared = table.data, table.first, self.transform, self.width
            grams = in_pieces(transforms.written_gram, ROWS_PER_JOB, (rows,), *shared)
            arrays[self._gram] = sum(grams, transforms.moved_gram(untouched, step, scales))

    def drop_before(self, first: int) -> None:
        self.state.arrays[self._retired] = self._count_below(first)
        super().drop_before(first)

    def _count_below(self, stop: int) -> np.ndarray:
        first = self.table.first
        gram = self.state.arrays.get(self._retired, np.zeros((self.width, self.width)))
        for span in spans(stop - first, 16 * ROWS_PER_JOB):
            rows = np.arange(first + span.start, first + span.stop)
            gram = sum(self._read(rows, with_gram=True)[1], gram)
        return gram
