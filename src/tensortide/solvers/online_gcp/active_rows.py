"""The rows that one batch moves."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortide.core.losses import Loss, expected_values
from tensortide.kernels.mttkrp import model_values
from tensortide.kernels.rows import lanes_of, new_rows

# A mode's stand-ins number at most this many, plus twice the rows that the batch touches.
_STAND_INS = 2048


class Selection(NamedTuple):
    """Rows of one mode: those that the batch touches, then stand-ins for the others."""

    rows: np.ndarray
    new: np.ndarray
    """Marks the rows that have never been written."""
    touched: int
    weight: float = 1.0
    """How many rows each stand-in represents."""

    @property
    def size(self) -> float:
        return self.touched + self.weight * (len(self.rows) - self.touched)

    @property
    def weights(self) -> np.ndarray:
        weights = np.ones(len(self.rows))
        weights[self.touched :] = self.weight
        return weights


def select_rows(
    touched: np.ndarray, new: np.ndarray, known: np.ndarray, offset: float
) -> Selection:
    """The touched rows and a sample of the other `known` ones, at a random `offset` in [0, 1).

    Every row has zeros in every time step, and so a gradient. Visiting only a sample, with its
    gradient scaled up, keeps the estimate unbiased and the cost apart from the number of ids.
    """
    count = min(len(known), _STAND_INS + 2 * len(touched))
    spacing = len(known) / count if count else 1.0
    sample = known[((np.arange(count) + offset) * spacing).astype(np.intp)]
    places = np.minimum(touched.searchsorted(sample), len(touched) - 1)
    rows = np.concatenate([touched, sample[touched[places] != sample]])
    new = np.concatenate([new, np.zeros(len(rows) - len(new), bool)])
    return Selection(rows, new, len(touched), spacing)


class ActiveRows:
    """The selected rows of all modes in one padded array, in which mode n starts at bounds[n]."""

    def __init__(self, selections: Sequence[Selection], values: Sequence[np.ndarray]) -> None:
        self.selections = selections
        self.order = len(selections)
        self.bounds = np.cumsum([0, *(len(selection.rows) for selection in selections)])
        self.weights = np.concatenate([selection.weights for selection in selections])
        self.slice_size = math.prod(selection.size for selection in selections[:-1])
        """How many cells a time step has."""
        self.strata = np.array(
            [(s.touched, len(s.rows) - s.touched, s.size) for s in selections[:-1]]
        )
        """As `kernels.sampling.draw_cells` takes them."""
        self._growing = [n for n in range(self.order - 1) if selections[n].new.any()]
        self.values = new_rows(len(self.weights), values[0].shape[1], values[0].dtype)
        np.concatenate(values, out=self.values)
        self.spans = [slice(*self.bounds[n : n + 2].tolist()) for n in range(self.order)]
        self.modes = [self.values[span] for span in self.spans]
        """A view for each mode."""

    def span(self, modes: range) -> slice:
        return slice(self.spans[modes[0]].start, self.spans[modes[-1]].stop)

    def expected(self, loss: Loss, rows: tuple[np.ndarray, ...], cells: np.ndarray) -> np.ndarray:
        """What earlier `rows` expected in these cells. A new id has had nothing but zeros."""
        values = expected_values(loss, model_values(cells, rows, lanes_of(self.values)))
        for mode in self._growing:
            values[self.selections[mode].new[cells[:, mode]]] = 0
        return values

    def column_norms(self, mode: int) -> np.ndarray:
        """Of the whole factor. An estimate, once rows stand in for others."""
        return np.sqrt(self.weights[self.spans[mode]] @ np.square(self.modes[mode], dtype=float))

    def mean(self, mode: int) -> np.ndarray:
        return self.weights[self.spans[mode]] @ self.modes[mode] / self.selections[mode].size
