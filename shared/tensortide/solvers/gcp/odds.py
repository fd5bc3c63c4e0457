"""Bernoulli-odds through the Poisson solver.

A cell with odds m is 1 with probability m / (1 + m), so x (1 + m) has mean m. The Poisson gradient
at such values, 1 − x (1 + m) / m, is the Bernoulli one times 1 + m. Each 1 therefore counts as
1 + m, and zeros still cost nothing.
"""

import math

import numpy as np
from msgspec.structs import replace

from tensortide.entries import Entries
from tensortide.kernels.mttkrp import model_values
from tensortide.kernels.rows import lanes_of
from tensortide.partials.interface import Backend
from tensortide.settings import Settings
from tensortide.solvers.auto.choice import make_auto
from tensortide.solvers.interface import Progress
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State

# Cells that are always 1 have no finite odds, and would outweigh all others.
_MOST_ODDS = 100.0
# A rehearsal raises odds by 1 at most, so its probabilities are applied several times over.
_REHEARSALS, _RAISES = 2, 4


class Odds:
    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state = settings, state
        self._poisson = make_auto(replace(settings, loss="poisson"), state)
        order = state.meta["order"]
        self._factors = [LazyFactor(state, n, settings.rank, settings.dtype) for n in range(order)]

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        if self.state.meta["batches"]:
            odds = self._forecast(entries)
        else:
            odds = self._rehearse(entries, shape, backend)
        return self._poisson.fit(_counted(entries, odds), shape, backend)

    def retire(self, first: int) -> None:
        self._poisson.retire(first)

    def _forecast(self, entries: Entries) -> np.ndarray:
        """The entries' odds, if each step has the latest one's mix of components."""
        time, steps = self._factors[-1], entries.cells[:, -1]
        mix = time.read(np.full(len(entries.rows[-1]), time.table.size - 1))
        mix[:, : time.rank] += 0.01 * mix[0].mean() + 1e-20
        shares = self._odds(entries, mix / mix[0].sum())
        # The step's scale c solves c = Σ x (1 + c share), as the shares of all cells add up to 1.
        rest = np.maximum(1 - np.bincount(steps, entries.values * shares), 1 / _MOST_ODDS)
        scales = np.bincount(steps, entries.values) / rest
        # A late 1 was a 0 until now with probability 1 / (1 + m), so it adds 1 on average.
        scales[time.read(entries.rows[-1]).sum(axis=1) > 0.5] = 0
        return shares * scales[steps]

    def _rehearse(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> np.ndarray:
        """Odds for a first batch, from models of it that are then thrown away."""
        ones = entries.values.sum(dtype=np.float64)
        odds = ones / max(math.prod(float(len(rows)) for rows in entries.rows) - ones, 0.5)
        # A tolerance of 0 leaves out the search for components.
        quick = replace(self.settings, tol=0)
        for _ in range(_REHEARSALS):
            trial = Odds(quick, State(meta={"order": len(shape), "batches": 0}))
            trial._poisson.fit(_counted(entries, odds), shape, backend)
            fitted = trial._odds(entries, trial._factors[-1].read(entries.rows[-1]))
            probabilities = np.minimum(fitted / (1 + np.minimum(odds, _MOST_ODDS)), 1)
            for _ in range(_RAISES):
                odds = probabilities * (1 + odds)
        return odds

    def _odds(self, entries: Entries, time_rows: np.ndarray) -> np.ndarray:
        ids = (f.read(rows) for f, rows in zip(self._factors[:-1], entries.rows, strict=False))
        return model_values(entries.cells, (*ids, time_rows), lanes_of(time_rows))


def _counted(entries: Entries, odds: np.ndarray) -> Entries:
    counts = entries.values * (1 + np.minimum(odds, _MOST_ODDS))
    return entries._replace(values=counts.astype(entries.values.dtype))
