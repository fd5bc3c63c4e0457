"""ADAM in epochs, with those that do harm rolled back."""

from typing import NamedTuple

import numpy as np

from tensortide.kernels.adam import adam_step
from tensortide.solvers.online_gcp.objective import Objective


class Schedule(NamedTuple):
    epochs: int
    epoch_steps: int
    max_failures: int
    tolerance: float
    """The least gain, relative to the objective, for which another epoch is run."""


class Descent:
    """Lowers an objective, some modes at a time. Each row has a floor, and a size to which its
    rate is relative."""

    def __init__(
        self, objective: Objective, rank: int, sizes: np.ndarray, floors: np.ndarray
    ) -> None:
        self._objective, self._sizes, self._floors = objective, sizes, floors
        self.moments = np.zeros((len(sizes), 2, rank + 1))
        self.value, self.slice_losses = objective.value()
        self.values: list[float] = []
        """The objective after each epoch."""

    def run(self, modes: range, rate: float | np.ndarray, schedule: Schedule) -> bool:
        """Returns whether the first epoch, which is at the full rates, was kept."""
        objective, span = self._objective, self._objective.active.span(modes)
        rows, moments = objective.active.values[span], self.moments[span]
        rates, floors = (rate * self._sizes)[span], self._floors[span]
        kept: list[bool] = []
        for _ in range(schedule.epochs):
            saved = rows.copy(), moments.copy()
            for _ in range(schedule.epoch_steps):
                adam_step(rows, objective.gradient(modes), moments, rates, floors)
                objective.moved(modes)
            value, slice_losses = objective.value()
            gain = self.value - value
            kept.append(bool(gain >= 0 and np.isfinite(rows.sum() + value)))
            if kept[-1]:
                self.value, self.slice_losses = value, slice_losses
            else:
                rows[:], moments[:] = saved
                objective.moved(modes)
                rates = rates / 10
            self.values.append(self.value)
            settled = kept[-1] and gain < schedule.tolerance * abs(value)
            if settled or kept.count(False) == schedule.max_failures:
                break
        return kept[0]
