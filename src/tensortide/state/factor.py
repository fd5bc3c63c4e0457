"""Reading one mode's factor, which is kept as rows times a transform."""

from functools import cache

import numpy as np

from tensortide.state.keys import ArrayKey, TableKey
from tensortide.state.schema.model import CARRIES, FACTOR, FALLBACK, TRANSFORM
from tensortide.state.state import State


class Factor:
    """A true row is `stored @ carries[generation] @ transform`.

    A window changes every row that it does not touch by the same matrix, so it only multiplies
    that into `transform`. When the product becomes ill-conditioned it moves into `carries`, and
    rows written from then on belong to a new generation. A stored row ends with the number of its
    generation; 0 marks a row that was never written, which is zero.
    """

    def __init__(self, state: State, mode: int) -> None:
        self.state = state
        stored, self._transform, self._carries, self._fallback = _keys(mode)
        self.table = stored.get(state)
        self.rank = self.table.data.shape[1] - 1

    @property
    def transform(self) -> np.ndarray:
        return self._transform.get(self.state)

    @property
    def carries(self) -> np.ndarray:
        return self._carries.get(self.state)

    @property
    def fallback(self) -> np.ndarray | None:
        """The true row that stands in for an id not seen yet, if the solver keeps one."""
        return self._fallback.find(self.state)

    def rows(self, rows: np.ndarray) -> np.ndarray:
        return true_rows(self.table.read(rows), self.carries, self.transform)

    def is_written(self, rows: np.ndarray) -> np.ndarray:
        return self.table.data[rows - self.table.first, -1] > 0

    def dense(self) -> np.ndarray:
        """Every row from `table.first` on."""
        return true_rows(self.table.data, self.carries, self.transform)


@cache
def _keys(mode: int) -> tuple[TableKey, ArrayKey, ArrayKey, ArrayKey]:
    """Looked up once, since every answer makes several factors."""
    return (
        FACTOR.at(mode=mode),
        TRANSFORM.at(mode=mode),
        CARRIES.at(mode=mode),
        FALLBACK.at(mode=mode),
    )


def true_rows(stored: np.ndarray, carries: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Stored rows (count, rank + 1) as true rows (count, rank) of the same dtype."""
    result = np.zeros((len(stored), len(transform)), stored.dtype)
    generations = stored[:, -1].astype(np.intp)
    for generation in np.flatnonzero(np.bincount(generations)[1:]) + 1:
        members = np.flatnonzero(generations == generation)
        matrix = carries[generation] @ transform
        # In pieces, so that the float64 product stays in cache.
        for start in range(0, len(members), 4096):
            piece = members[start : start + 4096]
            result[piece] = stored[piece, :-1] @ matrix
    return result
