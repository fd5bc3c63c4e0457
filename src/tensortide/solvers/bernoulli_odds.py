"""Bernoulli-odds through the Poisson solver.

A cell with odds m is 1 with probability m / (1 + m), so x (1 + m) has mean m. The Poisson gradient
at such values, 1 − x (1 + m) / m, is the Bernoulli one times 1 + m. Each 1 therefore counts as
1 + m, and zeros still cost nothing.
"""

import math

import numpy as np
from msgspec.structs import replace

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.backends.passes import EStep, LeastSquaresUpdate
from tensortide.backends.summaries import (
    slice_totals,
)
from tensortide.core.settings import Settings
from tensortide.kernels.mttkrp import model_values
from tensortide.kernels.rows import lanes_of
from tensortide.solvers.ages import Ages
from tensortide.solvers.interface import Progress, SolverFactory
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State
from tensortide.state.component_map import ComponentMap
from tensortide.state.growth import reach_back
from tensortide.state.schema.model import BATCHES, ORDER
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import BySlice, by_mode, entry_function

# Cells that are always 1 have no finite odds, and would outweigh all others.
_MAX_ODDS = 100.0
# A trial fit raises odds by 1 at most, so its probabilities are applied several times over.
_TRIAL_FITS, _ODDS_UPDATES = 2, 4
_MIX_SWEEPS = 2


class BernoulliOdds:
    def __init__(self, settings: Settings, state: State, make_poisson: SolverFactory) -> None:
        self.settings, self.state, self._make_poisson = settings, state, make_poisson
        self._poisson = make_poisson(replace(settings, loss="poisson"), state)
        order = ORDER.get(state)
        self._factors = [LazyFactor(state, n, settings.rank, settings.dtype) for n in range(order)]

    def fit(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> Progress:
        if BATCHES.get(self.state):
            counts = entries.revalued(_predicted_counts, self._predicting_rows(entries, backend))
        else:
            counts = self._initial_counts(entries, shape, backend)
        return self._poisson.fit(counts, shape, backend)

    def retire(self, first: int) -> None:
        self._poisson.retire(first)

    def erase(self, mode: int, rows: np.ndarray) -> None:
        self._poisson.erase(mode, rows)

    def resize(self, rank: int) -> ComponentMap:
        return self._poisson.resize(rank)

    def _predicting_rows(self, entries: Batch, backend: Backend) -> list[BySlice]:
        """The ids' rows as they are, and time rows that are fitted to the entries with them."""
        time, mode = self._factors[-1], len(self._factors) - 1
        ids, workspace = self._rows(entries)[:-1], entries.open(backend)
        newest = Ages(self.state, None).newest_row(time.table.size)
        rows = time.read(np.full(len(entries.rows[-1]), newest))
        rows[:, : time.rank] += 0.1 * rows[0].mean() + 1e-20
        for n, touched in enumerate([*ids, rows]):
            workspace.set_rows(n, touched)
        # A component with the share z of a cell gets w z (1 + m) / m of a 1, and its w is the sum
        # of these. So w = Σ x w z / m + w Σ x z, which is solved for the last w.
        plan = np.ones((4, time.width))
        rest = np.maximum(1 - workspace.sums(mode, LeastSquaresUpdate(plan, 0)), 1 / _MAX_ODDS)
        for _ in range(_MIX_SWEEPS):
            rows[:] = workspace.sums(mode, EStep(plan, 0.0, False))[:, :-1] / rest
            workspace.set_rows(mode, rows)
        # A late 1 was a 0 until now with probability 1 / (1 + m), so it adds 1 on average.
        rows[time.read(entries.rows[-1]).sum(axis=1) > 0.5] = 0
        return by_mode([*ids, rows])

    def _initial_counts(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> Batch:
        """For a first batch, with odds from models of it that are then thrown away."""
        ones = float(slice_totals(entries)[-1].sum())
        odds = ones / max(math.prod(float(len(rows)) for rows in entries.rows) - ones, 0.5)
        counts = entries.revalued(_even_counts, odds)
        # A tolerance of 0 leaves out the search for components.
        quick = replace(self.settings, tol=0)
        for _ in range(_TRIAL_FITS):
            scratch = State()
            ORDER.set(scratch, len(shape))
            BATCHES.set(scratch, 0)
            trial = BernoulliOdds(quick, scratch, self._make_poisson)
            if reach_back(scratch, entries.rows[-1], len(shape) - 1):
                trial = BernoulliOdds(quick, scratch, self._make_poisson)
            trial._poisson.fit(counts, shape, backend)
            counts = counts.revalued(_refined_counts, by_mode(trial._rows(entries)))
        return counts

    def _rows(self, entries: Batch) -> list[np.ndarray]:
        return [f.read(rows) for f, rows in zip(self._factors, entries.rows, strict=True)]


@entry_function
def _even_counts(entries: Entries, odds: float) -> np.ndarray:
    return _counts(entries.values, odds)


@entry_function
def _predicted_counts(entries: Entries, rows: list[BySlice]) -> np.ndarray:
    return _counts(entries.values, _model(entries, rows))


@entry_function
def _refined_counts(counts: Entries, rows: list[BySlice]) -> np.ndarray:
    """From the counts so far, which are 1 + odds or 0, and a model of them."""
    odds = np.maximum(counts.values - 1.0, 0, dtype=np.float64)
    probabilities = np.minimum(_model(counts, rows) / (1 + odds), 1)
    for _ in range(_ODDS_UPDATES):
        odds = probabilities * (1 + odds)
    return _counts(counts.values > 0, odds)


def _model(entries: Entries, rows: list[BySlice]) -> np.ndarray:
    return model_values(entries.cells, tuple(r.values for r in rows), lanes_of(rows[0].values))


def _counts(values: np.ndarray, odds: np.ndarray | float) -> np.ndarray:
    return values * (1 + np.minimum(odds, _MAX_ODDS))
