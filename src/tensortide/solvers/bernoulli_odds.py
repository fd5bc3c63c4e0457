"""Bernoulli-odds through the Poisson solver.

A cell with odds m is 1 with probability m / (1 + m), so x (1 + m) has mean m. The Poisson gradient
at such values, 1 − x (1 + m) / m, is the Bernoulli one times 1 + m. Each 1 therefore counts as
1 + m, and zeros still cost nothing.
"""

import math

import numpy as np
from msgspec.structs import replace

from tensortide.backends.interface import Backend
from tensortide.core.settings import Settings
from tensortide.kernels.mttkrp import model_values, mttkrp
from tensortide.kernels.rows import lanes_of
from tensortide.solvers.interface import Progress, SolverFactory
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State
from tensortide.state.schema.model import BATCHES, ORDER
from tensortide.tensor.entries import Entries, group_by_slice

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

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        if BATCHES.get(self.state):
            odds = self._predicted_odds(entries)
        else:
            odds = self._initial_odds(entries, shape, backend)
        return self._poisson.fit(_as_counts(entries, odds), shape, backend)

    def retire(self, first: int) -> None:
        self._poisson.retire(first)

    def _predicted_odds(self, entries: Entries) -> np.ndarray:
        """The entries' odds, from time rows that are fitted to them with the ids as they are."""
        time, block = self._factors[-1], group_by_slice(entries, len(self._factors) - 1)
        ids = self._ids(entries)

        def per_step(values: np.ndarray) -> np.ndarray:
            sums = np.empty((len(block.slices), time.width))
            grouped = block.starts, block.stops, block.indices, values.astype(block.values.dtype)
            mttkrp(*grouped, ids, lanes_of(ids[0]), sums)
            return sums

        # A component with the share z of a cell gets w z (1 + m) / m of a 1, and its w is the sum
        # of these. So w = Σ x w z / m + w Σ x z, which is solved for the last w.
        rest = np.maximum(1 - per_step(block.values), 1 / _MAX_ODDS)
        rows = time.read(np.full(len(block.slices), time.table.size - 1))
        rows[:, : time.rank] += 0.1 * rows[0].mean() + 1e-20
        cells = np.column_stack([block.indices, np.sort(entries.cells[:, -1])])
        for _ in range(_MIX_SWEEPS):
            odds = model_values(cells, (*ids, rows), lanes_of(rows))
            rows *= per_step(block.values / np.maximum(odds, 1e-30)) / rest
        # A late 1 was a 0 until now with probability 1 / (1 + m), so it adds 1 on average.
        rows[time.read(entries.rows[-1]).sum(axis=1) > 0.5] = 0
        return model_values(entries.cells, (*ids, rows), lanes_of(rows))

    def _initial_odds(
        self, entries: Entries, shape: tuple[int, ...], backend: Backend
    ) -> np.ndarray:
        """Odds for a first batch, from models of it that are then thrown away."""
        ones = entries.values.sum(dtype=np.float64)
        odds = ones / max(math.prod(float(len(rows)) for rows in entries.rows) - ones, 0.5)
        # A tolerance of 0 leaves out the search for components.
        quick = replace(self.settings, tol=0)
        for _ in range(_TRIAL_FITS):
            scratch = State()
            ORDER.set(scratch, len(shape))
            BATCHES.set(scratch, 0)
            trial = BernoulliOdds(quick, scratch, self._make_poisson)
            trial._poisson.fit(_as_counts(entries, odds), shape, backend)
            times = trial._factors[-1].read(entries.rows[-1])
            fitted = model_values(entries.cells, (*trial._ids(entries), times), lanes_of(times))
            probabilities = np.minimum(fitted / (1 + np.minimum(odds, _MAX_ODDS)), 1)
            for _ in range(_ODDS_UPDATES):
                odds = probabilities * (1 + odds)
        return odds

    def _ids(self, entries: Entries) -> tuple[np.ndarray, ...]:
        touched = zip(self._factors[:-1], entries.rows, strict=False)
        return tuple(factor.read(rows) for factor, rows in touched)


def _as_counts(entries: Entries, odds: np.ndarray) -> Entries:
    counts = entries.values * (1 + np.minimum(odds, _MAX_ODDS))
    return entries._replace(values=counts.astype(entries.values.dtype))
