"""Poisson CP by incremental EM, with the history kept as counts."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from tensortide.backends.interface import Backend
from tensortide.core.settings import Settings
from tensortide.kernels.poisson_em import TINY
from tensortide.kernels.random import fill_uniform
from tensortide.solvers.component_search.ageing import weight, weighted
from tensortide.solvers.component_search.interface import Effort
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.solvers.poisson_em.candidate import PoissonDraft
from tensortide.solvers.poisson_em.em import History
from tensortide.state import State
from tensortide.tensor.entries import Entries

_MASSES = "poisson/masses"
_SAMPLED_ROWS = 8192


class PoissonEm:
    """A time row holds each component's count in that step, and every other column sums to 1.

    A column times its component's mass is thus the counts that each id has given to it, and a row
    that a batch leaves out only changes by the ratio of the masses.
    """

    effort = outsize_effort = Effort(batch=3, before=3, with_spares=15, after=10)

    def __init__(self, settings: Settings, state: State) -> None:
        self._settings, self._arrays = settings, state.arrays
        order = state.meta["order"]
        self._factors = [LazyFactor(state, n, settings.rank, settings.dtype) for n in range(order)]
        self._time = self._factors[-1]
        state.arrays.setdefault(_MASSES, np.zeros((order, settings.rank)))

    def draft(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> PoissonDraft:
        draft = self._draft(entries, shape, backend)
        draft.start([self._guess(mode, added) for mode, added in enumerate(draft.added)])
        return draft

    def redraft(self, entries: Entries, backend: Backend) -> PoissonDraft:
        draft = self._draft(entries, tuple(factor.table.size for factor in self._factors), backend)
        draft.retract()
        return draft

    def keep(self, draft: PoissonDraft, shape: tuple[int, ...]) -> None:
        rank, before = self._settings.rank, self._masses(shape[-1])
        masses, ones = draft.masses[:, :rank].copy(), np.ones(rank)
        for mode, factor in enumerate(self._factors):
            touched, rows = draft.entries.rows[mode], draft.counts(mode)
            step = draft.histories[mode].lineage
            if factor is self._time:
                rows /= self._weights(touched, shape[-1])[:, None]
            else:
                rows /= draft.masses[mode] + TINY
                ratios = before[mode, :, None] / (masses[mode] + TINY)
                # Unbounded where the other rows hold nothing, it would blow up their rounding.
                empty = draft.histories[mode].rest[:, None] == 0
                step = step * np.where(empty, np.minimum(ratios, 1), ratios)
            factor.advance(shape[mode], step, touched, rows.astype(self._settings.dtype), ones)
        self._arrays[_MASSES] = masses

    def activity(self, steps: np.ndarray, size: int) -> np.ndarray:
        return self._counts(len(self._factors) - 1, steps, size)

    def retire(self, first: int) -> None:
        self._time.drop_before(first)

    def _draft(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> PoissonDraft:
        size, histories, lineage = shape[-1], [], np.eye(self._settings.rank)
        for mode, masses in enumerate(self._masses(size)):
            counts = self._counts(mode, entries.rows[mode], size)
            rest = masses - counts.sum(axis=0)
            # That little is rounding error, which would add up over the batches.
            rest[rest < 1e-6 * masses] = 0
            histories.append(History(counts, rest, lineage))
        entries = weighted(entries, self._weights(entries.rows[-1], size))
        others = partial(self._sample_others, entries.rows, size)
        return PoissonDraft(entries, histories, math.prod(shape[:-1]), backend, others)

    def _sample_others(self, touched: tuple[np.ndarray, ...], size: int) -> Iterator[np.ndarray]:
        for mode, factor in enumerate(self._factors):
            table = factor.table
            stride = 1 + len(table.data) // _SAMPLED_ROWS
            rows = np.setdiff1d(np.arange(table.first, table.size, stride), touched[mode], True)
            yield np.maximum(self._counts(mode, rows, size), 0) * stride

    def _counts(self, mode: int, rows: np.ndarray, size: int) -> np.ndarray:
        """The stored counts of these rows, aged to when there are `size` time steps."""
        factor = self._factors[mode]
        is_time = factor is self._time
        scales = self._weights(rows, size)[:, None] if is_time else self._masses(size)[mode]
        return factor.read(rows)[:, : factor.rank] * scales

    def _guess(self, mode: int, added: np.ndarray) -> np.ndarray:
        """A first allotment of each slice's total: by the masses so far, or else at random."""
        masses = self._arrays[_MASSES][0]
        if total := masses.sum():
            return added[:, None] * (masses / (2 * total) + 1 / (2 * len(masses)))
        guess = np.empty((len(added), len(masses)))
        fill_uniform(guess, np.ones(len(masses)), self._settings.seed, 0, mode)
        return guess * (added / guess.sum(axis=1))[:, None]

    def _weights(self, steps: np.ndarray, size: int) -> np.ndarray:
        return weight(size - 1 - steps, self._settings.half_life)

    def _masses(self, size: int) -> np.ndarray:
        """The stored masses (order, rank), aged to when there are `size` time steps."""
        masses, half_life = self._arrays[_MASSES], self._settings.half_life
        return masses * weight(size - self._time.table.size, half_life) if half_life else masses
