"""One batch on its way through OnlineGCP. Nothing here changes the state."""

import math
from collections.abc import Iterator

import numpy as np

from tensortide.backends.interface import Backend
from tensortide.core.settings import GcpSettings, Settings
from tensortide.errors import DivergedError
from tensortide.kernels.losses import loss_code
from tensortide.kernels.sampling import reference_losses
from tensortide.solvers.interface import Progress
from tensortide.solvers.online_gcp.active_rows import ActiveRows
from tensortide.solvers.online_gcp.descent import Descent
from tensortide.solvers.online_gcp.guesses import Guesses
from tensortide.solvers.online_gcp.objective import ComponentRidge, Objective, Ridge, Term
from tensortide.solvers.online_gcp.sampler import Sampler
from tensortide.solvers.online_gcp.scores import per_squared_norm
from tensortide.tensor.entries import Entries


class Batch:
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
        self.guesses = Guesses(settings, entries, active)

    def descent(self, history: list[Term]) -> Descent:
        """From the active rows as they are now."""
        settings, active = self._settings, self.active
        sampler = Sampler(settings, self.entries, active, self.fresh, self._backend, self.rng)
        objective = Objective(active, sampler, [*history, *self._regularisers()])
        descent = Descent(objective, settings.rank, *self.guesses.sizes())
        if not math.isfinite(descent.value):
            raise DivergedError(f"the batch's values overflow {settings.dtype}")
        return descent

    def _regularisers(self) -> Iterator[Term]:
        gcp, active = self._settings.gcp or GcpSettings(), self.active
        if gcp.factor_penalty or gcp.time_penalty:
            penalties = gcp.factor_penalty * active.weights
            penalties[active.spans[-1]] = gcp.time_penalty or 0
            yield Ridge(active, penalties)
        derived = self.guesses.time_penalties() * self.fresh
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
