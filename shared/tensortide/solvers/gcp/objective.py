"""What OnlineGCP minimises for one batch:

Σ f(x, m) + ½ Σ_h s_h ‖[[w_h; Ā]] − [[w_h; A]]‖² + (λ/2) Σ_k ‖A_k‖² + (ν/2) ‖w‖²
"""

import numpy as np

from tensortide.kernels import history
from tensortide.kernels.history import CROSS, SQUARE
from tensortide.settings import GcpSettings
from tensortide.solvers.gcp.active_rows import ActiveRows
from tensortide.solvers.gcp.sampler import Sampler


class History:
    """The pull towards the model as it is in `active` now.

    `window` is Σ s_h w_h w_hᵀ. A time row of the batch that was learnt before joins the window,
    with its weight in `time_weights`, and may move.
    """

    def __init__(
        self, active: ActiveRows, rank: int, window: np.ndarray, time_weights: np.ndarray
    ) -> None:
        self._active, self._rank = active, rank
        previous, weights = active.values.copy(), np.ones(len(active.values))
        weights[active.spans[-1]] = time_weights
        self._rows = active.values, previous, weights, active.bounds
        self._holds_time = bool(time_weights.any())

        width = previous.shape[1]
        self._fixed = np.zeros((active.order, width, width))
        self._fixed[-1, :rank, :rank] = window
        for mode, selection in enumerate(active.selections):
            if selection.size > len(selection.rows):
                rows = active.modes[mode]
                self._fixed[mode] = (rows.T * (selection.weights - 1)) @ rows
        self._grams = np.zeros((active.order, 2, width, width))
        self.moved(range(active.order))
        self._previous_norm = self._grams[:, SQUARE].prod(axis=0).sum()

    def moved(self, modes: range) -> None:
        if self._depends_on(modes) or len(modes) == self._active.order:
            history.refresh_grams(
                self._grams, modes.start, modes.stop, *self._rows, self._fixed, self._rank
            )

    def value(self) -> float:
        sums = self._grams.prod(axis=0).sum(axis=(1, 2))
        return float(self._previous_norm + sums[SQUARE] - 2 * sums[CROSS]) / 2

    def add_gradient(self, gradient: np.ndarray, modes: range) -> None:
        if self._depends_on(modes):
            history.add_history_gradient(
                gradient, modes.start, modes.stop, *self._rows, self._grams, self._rank
            )

    def _depends_on(self, modes: range) -> bool:
        return self._holds_time or modes.start < self._active.order - 1


class Objective:
    """A function of `active.values`. Call `moved` after changing them."""

    def __init__(
        self, gcp: GcpSettings, active: ActiveRows, sampler: Sampler, history: History | None
    ) -> None:
        self.active, self._sampler, self._history = active, sampler, history
        self._gradient = np.empty(active.values.shape)
        self._penalties = gcp.factor_penalty * active.weights[:, None]
        self._penalties[active.spans[-1]] = gcp.time_penalty
        self._regularised = bool(self._penalties.any())

    def moved(self, modes: range) -> None:
        self._sampler.moved(modes)
        if self._history:
            self._history.moved(modes)

    def value(self) -> tuple[float, np.ndarray]:
        """The estimated objective, and Σ f(x, m) of each time slice."""
        losses = self._sampler.losses()
        value = losses.sum() + (self._history.value() if self._history else 0.0)
        if self._regularised:
            value += (self._penalties * self.active.values * self.active.values).sum() / 2
        return float(value), losses

    def gradient(self, modes: range) -> np.ndarray:
        """A new estimate for the rows of these modes, which lasts until the next call."""
        span = self.active.span(modes)
        gradient = self._gradient[span]
        gradient[:] = self._penalties[span] * self.active.values[span] if self._regularised else 0
        self._sampler.add_gradient(self._gradient, modes)
        if self._history:
            self._history.add_gradient(self._gradient, modes)
        return gradient
