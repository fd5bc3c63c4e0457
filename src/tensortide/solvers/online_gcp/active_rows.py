"""The rows that one batch moves, and their way from and to the state."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensortide.core.losses import Loss, expected_values
from tensortide.core.settings import Settings
from tensortide.kernels.mttkrp import model_values
from tensortide.kernels.rows import lanes_of, new_rows
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State, Table
from tensortide.state.mode_parts import clear_rows, records_naming
from tensortide.state.schema.gcp import CURVATURE, KNOWN_ROWS, MOMENTS, TIME_RECORDS
from tensortide.state.schema.model import FALLBACK

# At most this many of a mode's rows are sampled, plus twice those that the batch touches.
_SAMPLED_ROWS = 2048


class RowSelection(NamedTuple):
    """Rows of one mode: those that the batch touches, then a sample of the others."""

    rows: np.ndarray
    new: np.ndarray
    """Marks the rows that have never been written."""
    touched: int
    weight: float = 1.0
    """How many rows each sampled one represents."""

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
) -> RowSelection:
    """The touched rows and a sample of the other `known` ones, at a random `offset` in [0, 1).

    Every row has zeros in every time step, and so a gradient. Visiting only a sample, with its
    gradient scaled up, keeps the estimate unbiased and the cost apart from the number of ids.
    """
    count = min(len(known), _SAMPLED_ROWS + 2 * len(touched))
    spacing = len(known) / count if count else 1.0
    sample = known[((np.arange(count) + offset) * spacing).astype(np.intp)]
    places = np.minimum(touched.searchsorted(sample), len(touched) - 1)
    rows = np.concatenate([touched, sample[touched[places] != sample]])
    new = np.concatenate([new, np.zeros(len(rows) - len(new), bool)])
    return RowSelection(rows, new, len(touched), spacing)


class ActiveRows:
    """The selected rows of all modes in one padded array, in which mode n starts at bounds[n]."""

    def __init__(self, selections: Sequence[RowSelection], values: Sequence[np.ndarray]) -> None:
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
        """Of the whole factor. An estimate, once its rows are sampled."""
        return np.sqrt(self.weights[self.spans[mode]] @ np.square(self.modes[mode], dtype=float))

    def mean(self, mode: int) -> np.ndarray:
        return self.weights[self.spans[mode]] @ self.modes[mode] / self.selections[mode].size


class StoredMode:
    """What the state holds of one mode, from which active rows come and to which they return."""

    def __init__(self, settings: Settings, state: State, mode: int) -> None:
        self.factor = LazyFactor(state, mode, settings.rank, settings.dtype)
        self._state, self._mode, self._fallback = state, mode, FALLBACK.at(mode=mode)

    @property
    def typical(self) -> np.ndarray:
        """The row from which new ones start: the mean for ids, and the latest for time."""
        return self._fallback.get(self._state)

    @typical.setter
    def typical(self, row: np.ndarray) -> None:
        self._fallback.set(self._state, row[: self.factor.rank])

    def write(self, size: int, rows: np.ndarray, values: np.ndarray, scales: np.ndarray) -> None:
        """Grow to `size`, set these rows, and then scale the whole factor's columns."""
        self.factor.advance(size, np.eye(len(scales)), rows, values, scales)


class StoredIdMode(StoredMode):
    """Also has each row's ADAM moments, and a list of the rows in use from which to sample."""

    def __init__(self, settings: Settings, state: State, mode: int) -> None:
        super().__init__(settings, state, mode)
        self._known = KNOWN_ROWS.at(mode=mode).open(state, 1, np.int64)
        self._moments = MOMENTS.at(mode=mode).open(state, 2 * (settings.rank + 1), np.float64)

    def select(self, touched: np.ndarray, offset: float) -> RowSelection:
        return select_rows(touched, self.factor.unwritten(touched), self._known.data[:, 0], offset)

    def moments(self, rows: np.ndarray) -> np.ndarray:
        return self._moments.read_or_zeros(rows).reshape(len(rows), 2, -1)

    def store(self, selection: RowSelection, moments: np.ndarray) -> None:
        self._moments.grow(self.factor.table.size)
        self._moments.write(selection.rows, moments.reshape(len(moments), -1))
        self._known.append(selection.rows[selection.new, None])

    def erase(self, rows: np.ndarray) -> None:
        state, known, factor = self._state, self._known, self.factor
        total = self.typical * factor.written - factor.rows(rows).sum(axis=0, dtype=np.float64)
        factor.erase(rows)
        # The mean is an estimate, so the rest of it may have crossed zero by error alone.
        self.typical = np.where(total * self.typical > 0, total / max(factor.written, 1), 0)
        clear_rows(state, MOMENTS.at(mode=self._mode), rows)
        # The list is in no order, so its first records fill the gaps.
        gaps = records_naming(state, KNOWN_ROWS.at(mode=self._mode), self._mode, rows)
        moved = np.delete(known.data[: len(gaps)], gaps[gaps < len(gaps)], axis=0)
        known.write(gaps[gaps >= len(gaps)] + known.first, moved)
        known.drop_before(known.first + len(gaps))

    def resize(self, matrix: np.ndarray, draw: Callable[..., np.ndarray]) -> None:
        """ADAM starts over, as its moments are those of other gradients."""
        self.factor.remix(matrix, draw)
        moments = np.zeros((self._moments.size, 2 * (matrix.shape[1] + 1)))
        MOMENTS.at(mode=self._mode).set(self._state, Table.of(moments))


class StoredTimeMode(StoredMode):
    """Also has each step's local loss and curvature."""

    def __init__(self, settings: Settings, state: State, mode: int) -> None:
        super().__init__(settings, state, mode)
        self._records = TIME_RECORDS.open(state, 2, np.float64)

    def select(self, touched: np.ndarray) -> RowSelection:
        return RowSelection(touched, self.factor.unwritten(touched), len(touched))

    def curvatures(self, steps: np.ndarray) -> np.ndarray:
        return self._records.read_or_zeros(steps)[:, CURVATURE]

    def store(
        self, steps: np.ndarray, local_losses: np.ndarray, curvatures: np.ndarray, newest: int
    ) -> None:
        self._records.grow(self.factor.table.size)
        self._records.write(steps, np.column_stack([local_losses, curvatures]))
        self.typical = self.factor.read(np.array([newest]))[0].astype(np.float64)

    def drop_before(self, first: int) -> None:
        self.factor.drop_before(first)
        self._records.drop_before(first)
