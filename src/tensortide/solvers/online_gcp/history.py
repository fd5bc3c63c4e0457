"""The published history term, ½ Σ_h s_h ‖[[w_h; Ā]] − [[w_h; A]]‖²."""

import numpy as np

from tensortide.kernels import history
from tensortide.kernels.history import CROSS, SQUARE
from tensortide.solvers.online_gcp.active_rows import ActiveRows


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
