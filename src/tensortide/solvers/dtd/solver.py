"""DTD, the streaming least-squares decomposition of DisMASTD. Every mode may grow.

With previous factors Ã, old rows A⁰ and the batch Δ, it minimises

    μ ‖[[Ã]] + Δ − [[A⁰]]‖² inside the old box  +  ‖Δ − [[A]]‖² outside it.
"""

import numpy as np

from tensortide.backends.interface import Backend
from tensortide.core.settings import Settings
from tensortide.kernels.dense import gram
from tensortide.kernels.least_squares import ALL, OLD, UNTOUCHED, normalising_scales
from tensortide.kernels.random import fill_uniform
from tensortide.solvers.dtd.als import Als
from tensortide.solvers.dtd.gram_factor import GramFactor
from tensortide.solvers.interface import Progress
from tensortide.state import State
from tensortide.tensor.entries import Entries


class Dtd:
    """Leaves every column but time's with norm 1."""

    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state = settings, state
        order = state.meta["order"]
        self.factors = [GramFactor(state, n, settings.rank, settings.dtype) for n in range(order)]

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        settings = self.settings
        starts, grams = self.start(entries)
        order = mode_order(grams[:, OLD], settings.rank, self.factors[-1].table.size)
        als = Als(settings, entries, starts, grams, order, backend)
        tolerance = 1e-4 if settings.tol is None else settings.tol
        progress = als.converge(settings.max_iters or 10, tolerance)
        self.keep(als, shape, normalising_scales(grams))
        return progress

    def retire(self, first: int) -> None:
        self.factors[-1].drop_before(first)

    def start(self, entries: Entries) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
        """The `starts` and `grams` of `Als`."""
        width = self.factors[0].width
        grams = np.empty((len(self.factors), 4, width, width))
        return [self._start(n, touched, grams[n]) for n, touched in enumerate(entries.rows)], grams

    def keep(self, als: Als, shape: tuple[int, ...], scales: np.ndarray) -> None:
        for n, factor in enumerate(self.factors):
            touched, solved = als.entries.rows[n], als.workspace.rows(n)
            untouched = als.grams[n, UNTOUCHED]
            factor.rejoin(shape[n], als.steps[n], touched, solved, scales[n], untouched)

    def _start(
        self, mode: int, touched: np.ndarray, grams: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A mode's starting rows and its Ã for the touched rows. Fills in its `grams`."""
        factor, rank = self.factors[mode], self.settings.rank
        grams[:UNTOUCHED] = previous = factor.gram
        rows, grams[UNTOUCHED] = factor.split(touched)
        old_count = int(touched.searchsorted(factor.table.size))
        prior, new = rows[:old_count].copy(), rows[old_count:]
        if len(new):
            scales = start_scales(previous.diagonal()[:rank], factor.table.size, len(new))
            fill_uniform(new, scales, self.settings.seed, self.state.meta["batches"], mode)
            grams[ALL] += gram(new, rank)
        return rows, prior


def mode_order(grams: np.ndarray, rank: int, time_rows: int) -> list[int]:
    """Time goes first, as its new rows are the worst guess. But while the history cannot fill the
    rank, it goes last: only its random start can then separate the components."""
    time = len(grams) - 1
    if time_rows >= rank and grams.diagonal(axis1=1, axis2=2)[:, :rank].min() > 0:
        return [time, *range(time)]
    return [*range(time), time]


def start_scales(squared_norms: np.ndarray, old_rows: int, new_rows: int) -> np.ndarray:
    """Per column, the size of a random new row: that of the old rows, where there are any."""
    typical = np.sqrt(np.maximum(squared_norms, 0) / max(old_rows, 1))
    return np.where(typical > 0, typical, new_rows**-0.5)
