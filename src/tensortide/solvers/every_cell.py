"""Gamma and beta with missing="zero", which has a meaning only while no cell is absent."""

import math

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.backends.summaries import (
    slice_counts,
)
from tensortide.core.settings import Settings
from tensortide.errors import InputError
from tensortide.solvers.interface import Progress, Solver
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State
from tensortide.state.component_map import ComponentMap
from tensortide.state.schema.model import ORDER


class EveryCellGuard:
    """Passes on the batches whose new time steps are complete."""

    def __init__(self, settings: Settings, state: State, solver: Solver) -> None:
        self._loss, self._solver = settings.loss, solver
        *self._ids, time = (
            LazyFactor(state, n, settings.rank, settings.dtype) for n in range(ORDER.get(state))
        )
        self._time = time.table

    def fit(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> Progress:
        late_steps = int(entries.rows[-1].searchsorted(self._time.size))
        sizes = (
            factor.written + np.count_nonzero(factor.unwritten(rows)) if factor.has_erased else size
            for factor, rows, size in zip(self._ids, entries.rows, shape, strict=False)
        )
        wanted = (len(entries.rows[-1]) - late_steps) * math.prod(sizes)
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

    def erase(self, mode: int, rows: np.ndarray) -> None:
        self._solver.erase(mode, rows)

    def resize(self, rank: int) -> ComponentMap:
        return self._solver.resize(rank)
