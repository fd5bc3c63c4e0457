"""What the model, before it learns a window, expects of the window's cells."""

import math
from typing import NamedTuple

import numpy as np

from tensortide.anomalies.surprise import CLIP, anscombe
from tensortide.core.losses import Loss, expected_values
from tensortide.core.settings import Settings
from tensortide.kernels.jit import kernel
from tensortide.kernels.mttkrp import model_values
from tensortide.kernels.rows import lanes_of
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State
from tensortide.state.factor import Factor
from tensortide.state.schema.model import ORDER

_SAMPLE = 128


class UsualCells(NamedTuple):
    rows: tuple[np.ndarray, ...]
    """The checked rows of each mode, then one time row."""
    loss: Loss
    scale: float

    def at(self, cells: np.ndarray) -> np.ndarray:
        sums = model_values(cells, self.rows, lanes_of(self.rows[0]))
        # One product that overflows must not spoil the record that later windows are held to.
        sums[~np.isfinite(sums)] = 0
        return self.scale * expected_values(self.loss, sums)


class CellModel:
    """Reads the factors afresh for each window, so a solver may rescale or reuse components."""

    def __init__(self, state: State, settings: Settings) -> None:
        self._loss = settings.loss
        rank, order = Factor(state, 0).rank, ORDER.get(state)
        self._factors = [LazyFactor(state, n, rank, settings.dtype) for n in range(order)]

    def id_rows(self, checked: list[np.ndarray]) -> list[np.ndarray]:
        result = []
        for factor, indices in zip(self._factors, checked, strict=False):
            result.append(rows := factor.read(indices))
            if factor.fallback is not None:
                rows[~rows.any(axis=1), : factor.rank] = factor.fallback
        return result

    def closest(
        self,
        id_rows: list[np.ndarray],
        time_rows: np.ndarray,
        weights: np.ndarray,
        scales: np.ndarray,
        cells: np.ndarray,
        values: np.ndarray,
    ) -> UsualCells:
        """Of some averages of earlier time rows, the one that a sample of the cells is nearest."""
        averages = weights @ self._factors[-1].read(time_rows)
        best = 0
        if len(averages) > 1:
            step = -(-len(values) // _SAMPLE)
            product = id_rows[0].take(cells[::step, 0], axis=0)
            for mode in range(1, len(id_rows)):
                product *= id_rows[mode].take(cells[::step, mode], axis=0)
            expected = expected_values(self._loss, product @ averages.T) * scales
            best = int(np.abs(expected - values[::step, None]).sum(axis=0).argmin())
        time_row = averages[best : best + 1].astype(values.dtype)
        return UsualCells((*id_rows, time_row), self._loss, scales[best])


@kernel
def anscombe_residuals(values: np.ndarray, expected: np.ndarray, noise_floor: float) -> np.ndarray:
    """On the Anscombe scale. Those of counts are divided by the noise of a cell of their size."""
    result, excess, mass = np.empty(len(values)), 0.0, 1e-30
    for i, value in enumerate(values):
        usual = max(expected[i], 0.0)
        result[i] = anscombe(value, noise_floor) - anscombe(usual, noise_floor)
        excess += min(result[i] ** 2, CLIP**2 + usual) - 1
        mass += usual
    # Large counts vary by a share of their size, on top of Poisson noise.
    if noise_floor and excess > 0:
        for i in range(len(values)):
            result[i] /= math.sqrt(1 + excess / mass * max(expected[i], 0.0))
    return result
