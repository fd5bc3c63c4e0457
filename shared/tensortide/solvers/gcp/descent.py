"""ADAM in epochs, with those that do harm rolled back."""

import numpy as np

from tensortide.kernels.adam import adam_step
from tensortide.settings import GcpSettings
from tensortide.solvers.gcp.objective import Objective


class Descent:
    """Lowers an objective, some modes at a time. `moments` and `floors` cover all active rows."""

    def __init__(
        self, gcp: GcpSettings, objective: Objective, moments: np.ndarray, floors: np.ndarray
    ) -> None:
        self._gcp, self._objective = gcp, objective
        self.moments, self._floors = moments, floors
        self.value, self.totals = objective.value()
        self.values: list[float] = []
        """The objective after each epoch."""

    def run(self, modes: range, rates: np.ndarray, epochs: int, tolerance: float) -> None:
        """Stops early once an epoch gains less than `tolerance`, or too many have failed."""
        objective, span = self._objective, self._objective.active.span(modes)
        rows, moments, floors = (
            objective.active.values[span],
            self.moments[span],
            self._floors[span],
        )
        rates, failures = rates[span], 0
        for _ in range(epochs):
            saved = rows.copy(), moments.copy()
            for _ in range(self._gcp.epoch_steps):
                adam_step(rows, objective.gradient(modes), moments, rates, floors)
                objective.moved(modes)
            value, totals = objective.value()
            gain = self.value - value
            if gain >= 0 and np.isfinite(rows.sum() + value):
                self.value, self.totals = value, totals
            else:
                rows[:], moments[:] = saved
                objective.moved(modes)
                rates, failures = rates / 10, failures + 1
            self.values.append(self.value)
            if 0 <= gain < tolerance or failures == self._gcp.max_failures:
                break
