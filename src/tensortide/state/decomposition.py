"""A fitted model as readers see it. Needs no compiled code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensortide.core import conversions
from tensortide.core.arrays import plain_array
from tensortide.core.limits import MAX_ORDER
from tensortide.core.losses import expected_values
from tensortide.errors import InputError
from tensortide.state import State
from tensortide.state.bounds import bounds
from tensortide.state.factor import Factor, true_rows
from tensortide.state.schema.model import DECLARED_SHAPE, FACTOR, ORDER, SETTINGS

_CELLS_AT_ONCE = 2**15


class Decomposition:
    """The factors of a fitted model, and the values that they predict.

    Every `StreamingCP` has these members.

    Examples:
        >>> from tensortide import StreamingCP
        >>> model = StreamingCP(rank=2, loss="poisson").partial_fit([[0, 0, 0], [2, 1, 0]], [1, 5])
        >>> [factor.shape for factor in model.factors]
        [(3, 2), (2, 2), (1, 2)]
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self.settings = SETTINGS.get(state)

    @property
    def order(self) -> int:
        """The number of modes, time included; 0 before the first batch."""
        return ORDER.get(self.state, 0)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each mode: its largest index so far plus one, or a larger declared size."""
        stored = self._stored_shape()
        return tuple(map(max, stored, DECLARED_SHAPE.get(self.state, stored)))

    @property
    def factors(self) -> list[np.ndarray]:
        """One array (rows, rank) for each mode, with X ≈ [[factors]] and the weights folded in.

        Time holds the rows still retained. Each use builds the arrays anew.
        """
        self._require_fitted()
        spare = np.subtract(self.shape, self._stored_shape())
        return [np.pad(self.factor(mode).dense(), ((0, n), (0, 0))) for mode, n in enumerate(spare)]

    def factor(self, mode: int) -> Factor:
        return Factor(self.state, mode)

    def predict(self, coords: ArrayLike) -> np.ndarray:
        """The expected value of each cell, on the data's scale.

        Args:
            coords: Integer indices of shape (cells, order).

        Returns:
            One float64 for each cell.

        Raises:
            InputError: The model has seen no data, or an index is outside it. With
                missing="unknown", an index past `shape` is predicted as a new id instead.

        Examples:
            >>> model.predict([[2, 1, 0]]).round()
            array([5.])
        """
        self._require_fitted()
        cells = as_coords(coords, self.order)
        if self.settings.missing == "unknown":
            unlearnt = ~self.is_learnt(self.order - 1, cells[:, -1])
            if len(cells) and unlearnt.all():
                return self._predict_unlearnt_steps(cells)
            if unlearnt.any():
                result = np.empty(len(cells))
                result[unlearnt] = self._predict_unlearnt_steps(cells[unlearnt])
                result[~unlearnt] = self.from_factors(cells[~unlearnt])
                return result
        return self.from_factors(cells)

    def _predict_unlearnt_steps(self, cells: np.ndarray) -> np.ndarray:
        return self.from_factors(cells)

    def is_learnt(self, mode: int, indices: np.ndarray) -> np.ndarray:
        """A mask of the indices that have a row of their own."""
        factor = self.factor(mode)
        held = (indices >= factor.table.first) & (indices < factor.table.size)
        held[held] = factor.is_written(indices[held])
        return held

    def from_factors(self, cells: np.ndarray) -> np.ndarray:
        """`predict` for checked cells, with no forecast."""
        result = np.empty(len(cells))
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            piece = cells[start : start + _CELLS_AT_ONCE]
            product = self.rows(0, piece[:, 0]).astype(np.float64)
            for mode in range(1, self.order):
                product *= self.rows(mode, piece[:, mode])
            result[start : start + len(piece)] = product.sum(axis=1)
        result = self.expected(result)
        if self.settings.missing == "zero" and self.expected(np.zeros(1))[0]:
            # An id or time step without events has a row of zeros, which this link misreads.
            for mode in range(self.order):
                result *= self.factor(mode).table.read_or_zeros(cells[:, mode])[:, -1] > 0
        return result

    def expected(self, model_values: np.ndarray) -> np.ndarray:
        """Values of [[factors]] on the data's scale, and within its ends if it has any."""
        return np.clip(expected_values(self.settings.loss, model_values), *bounds(self.state))

    def to_pyttb(self) -> Any:
        """The factors as a `pyttb.ktensor`. Needs pyttb to be installed."""
        return conversions.to_pyttb(self.factors)

    def to_tensorly(self) -> Any:
        """The factors as a TensorLy `CPTensor`. Needs TensorLy to be installed."""
        return conversions.to_tensorly(self.factors)

    def rows(self, mode: int, indices: np.ndarray) -> np.ndarray:
        """True rows by index. With missing="unknown", an index not seen gets the fallback row."""
        factor = self.factor(mode)
        table = factor.table
        if self.settings.missing == "zero" or (fallback := factor.fallback) is None:
            held = (indices >= table.first) & (indices < table.size)
            if held.all():
                return factor.rows(indices)
            size = self.shape[mode]
            if len(outside := indices[(indices < table.first) | (indices >= size)]):
                raise InputError(
                    f"index {outside[0]} of mode {mode} is not in the model, "
                    f"which holds {table.first} to {size - 1}"
                )
            return true_rows(table.read_or_zeros(indices), factor.carries, factor.transform)
        stored = table.read_or_zeros(indices)
        rows = true_rows(stored, factor.carries, factor.transform)
        rows[stored[:, -1] == 0] = fallback
        return rows

    def _stored_shape(self) -> tuple[int, ...]:
        return tuple(FACTOR.at(mode=mode).get(self.state).size for mode in range(self.order))

    def _require_fitted(self) -> None:
        if not self.order:
            raise InputError("the model has seen no data yet")


def as_coords(
    coords: ArrayLike, order: int, smallest: Callable[[np.ndarray], int] = np.min
) -> np.ndarray:
    """`coords` as an integer array (cells, order). An order of 0 accepts any."""
    cells = plain_array(coords)
    if cells.size == 0:
        return np.empty((0, order), np.int64)
    if cells.ndim != 2 or not 2 <= cells.shape[1] <= MAX_ORDER:
        raise InputError(
            f"coords needs one row per cell and 2 to {MAX_ORDER} columns, not shape {cells.shape}"
        )
    if order and cells.shape[1] != order:
        raise InputError(f"coords has {cells.shape[1]} columns, but the model has {order} modes")
    if cells.dtype.kind not in "iuf":
        raise InputError(f"coords must be integers, not {cells.dtype}")
    indices = cells if cells.dtype in (np.int32, np.int64) else _as_int64(cells)
    if smallest(indices) < 0:
        raise InputError(f"coords count from 0, but one is {indices.min()}")
    return indices


def _as_int64(cells: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        indices = cells.astype(np.int64)
    if (changed := indices != cells).any():
        raise InputError(f"coords must be integers below 2**63, but one is {cells[changed][0]}")
    return indices
