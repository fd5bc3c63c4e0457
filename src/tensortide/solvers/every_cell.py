"""Gamma and beta with missing="zero", which has a meaning only while no cell is absent."""

import math

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.backends.summaries import (
    slice_counts,
)
from tensortide.core.settings import Settings
from tensortide.errors import InputError
from tensortide.solvers.interface import Progress, Solver
from tensortide.state import State
from tensortide.state.factor import Factor
from tensortide.state.schema.model import ORDER


class EveryCellGuard:
    """Passes on the batches whose new time steps are complete."""

    def __init__(self, settings: Settings, state: State, solver: Solver) -> None:
        self._loss, self._solver = settings.loss, solver
        self._time = Factor(state, ORDER.get(state) - 1).table

    def fit(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> Progress:
        late_steps = int(entries.rows[-1].searchsorted(self._time.size))
        wanted = (len(entries.rows[-1]) - late_steps) * math.prod(shape[:-1])
        absent = wanted - int(slice_counts(entries)[-1][late_steps:].sum())
        if absent:
            raise InputError(
                f'the {self._loss} loss takes only values above 0, but with missing="zero" an '
                f"absent cell is 0, and this batch leaves out {absent:,} of them; give every cell "
                'of a time step, or use missing="unknown"'
            )
        return self._solver.fit(entries, shape, backend)

    def retire(self, first: int) -> None:
        self._solver.retire(first)
