"""One new window, as the checks and the search for causes see it."""

from typing import NamedTuple

import numpy as np

from tensortide.anomalies.cells import UsualCells, anscombe_residuals
from tensortide.core.losses import LOSSES
from tensortide.core.settings import Settings

_SAMPLE = 64


class Measure(NamedTuple):
    """How a stream's values are compared."""

    rated: bool
    """Only given cells count, so a window's amount is their number, and values are apart."""
    noise_floor: float
    """1 if amounts are counts, which are never expected to be steadier than Poisson noise."""
    plain: bool
    """Noise does not grow with a cell's value."""

    @classmethod
    def of(cls, settings: Settings, has_values: bool) -> "Measure":
        rated, loss = settings.missing == "unknown", LOSSES[settings.loss]
        counts = rated or not has_values or loss.discrete
        return cls(rated, float(counts), has_values and loss.constant_variance)

    def amounts(self, values: np.ndarray) -> np.ndarray:
        return np.ones(len(values)) if self.rated else np.abs(values, dtype=np.float64)

    def residuals(self, values: np.ndarray, expected: np.ndarray) -> np.ndarray:
        if self.plain:
            return values - expected
        return anscombe_residuals(values, expected, self._cell_noise_floor)

    def least_residual(self, values: np.ndarray) -> float:
        """Residuals below this are chance or rounding, however well the model usually fits."""
        if self._cell_noise_floor:
            return self._cell_noise_floor
        typical = float(np.abs(values[:_SAMPLE]).mean())
        return 1e-3 * (typical if self.plain else typical**0.5)

    @property
    def _cell_noise_floor(self) -> float:
        return 0.0 if self.rated else self.noise_floor


class Observation(NamedTuple):
    start: int
    position: float
    checked: list[np.ndarray]
    """For each mode but time, the factor rows that `cells` index."""
    cells: np.ndarray
    values: np.ndarray
    amounts: np.ndarray
    total: float
    usual: UsualCells | None
    """None before the model has learnt anything."""

    def sums(self, mode: int, weights: np.ndarray) -> np.ndarray:
        """A number per cell, added up for each checked id."""
        return np.bincount(self.cells[:, mode], weights, len(self.checked[mode]))
