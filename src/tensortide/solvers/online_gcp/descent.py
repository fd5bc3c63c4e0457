"""Fitting one batch: ADAM in epochs, with those that do harm rolled back.

Nothing here changes the state.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensortide.backends.interface import Backend
from tensortide.core.settings import GcpSettings, Settings
from tensortide.errors import DivergedError
from tensortide.kernels.adam import adam_step
from tensortide.kernels.losses import loss_code
from tensortide.kernels.sampling import reference_losses
from tensortide.solvers.interface import Progress
from tensortide.solvers.online_gcp.active_rows import ActiveRows
from tensortide.solvers.online_gcp.initialiser import Initialiser
from tensortide.solvers.online_gcp.objective import (
    ComponentRidge,
    Objective,
    ObjectiveTerm,
    Ridge,
    Sampler,
)
from tensortide.solvers.online_gcp.scores import per_squared_norm
from tensortide.tensor.entries import Entries


class EpochSchedule(NamedTuple):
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

    def run(self, modes: range, rate: float | np.ndarray, schedule: EpochSchedule) -> bool:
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


class GcpBatch:
    """`fresh` marks the time slices that are given whole, as opposed to being corrected."""

    def __init__(
        self,
        settings: Settings,
        entries: Entries,
        active: ActiveRows,
        fresh: np.ndarray,
        backend: Backend,
        rng: np.random.Generator,
    ) -> None:
        self.entries, self.active, self.fresh, self.rng = entries, active, fresh, rng
        self._settings, self._backend = settings, backend
        self.initialiser = Initialiser(settings, entries, active)

    def descent(self, history: list[ObjectiveTerm]) -> Descent:
        """From the active rows as they are now."""
        settings, active = self._settings, self.active
        sampler = Sampler(settings, self.entries, active, self.fresh, self._backend, self.rng)
        objective = Objective(active, sampler, [*history, *self._regularisers()])
        descent = Descent(objective, settings.rank, *self.initialiser.step_sizes())
        if not math.isfinite(descent.value):
            raise DivergedError(f"the batch's values overflow {settings.dtype}")
        return descent

    def _regularisers(self) -> Iterator[ObjectiveTerm]:
        gcp, active = self._settings.gcp or GcpSettings(), self.active
        if gcp.factor_penalty or gcp.time_penalty:
            penalties = gcp.factor_penalty * active.weights
            penalties[active.spans[-1]] = gcp.time_penalty or 0
            yield Ridge(active, penalties)
        derived = self.initialiser.time_penalties() * self.fresh
        if gcp.time_penalty is None and derived.any():
            yield ComponentRidge(active, derived)

    def local_losses(self, descent: Descent) -> np.ndarray:
        return per_squared_norm(descent.slice_losses, self.entries)

    def progress(self, descent: Descent) -> Progress:
        """The fit is the share explained of the deviance that the best constant leaves."""
        values = self.entries.values[self.fresh[self.entries.cells[:, -1]]]
        if not len(values):
            return Progress(descent.values, 0.0)
        zeros = float(self.fresh.sum() * self.active.slice_size) - len(values)
        exact, null = reference_losses(
            loss_code(self._settings.loss), values, zeros * (self._settings.missing == "zero")
        )
        gain, room = null - float(descent.slice_losses[self.fresh].sum()), null - exact
        return Progress(descent.values, gain / room if room > 1e-9 * len(values) else 0.0)
