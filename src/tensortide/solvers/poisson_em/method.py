"""Poisson CP by incremental EM, with the history kept as counts."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.backends.summaries import weighted_by_step
from tensortide.core.settings import Settings
from tensortide.kernels.poisson_em import factor_steps, stored_counts
from tensortide.kernels.random import fill_uniform
from tensortide.kernels.rows import lanes_of, new_rows, padded
from tensortide.solvers.ages import Ages
from tensortide.solvers.component_search.search import IterationBudget
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.solvers.poisson_em.candidate import EmCandidate
from tensortide.solvers.poisson_em.em import PastCounts
from tensortide.solvers.resizing import merged, raised
from tensortide.state import State
from tensortide.state.component_map import ComponentMap
from tensortide.state.schema.model import ORDER
from tensortide.state.schema.solvers import MASSES

_SAMPLED_ROWS = 2048
# Of a component's mass. With less left after an erasure, it goes too.
_LEAST_SHARE_OF_OTHERS = 0.01


class PoissonEm:
    """A time row holds each component's count in that step, and every other column sums to 1.

    A column times its component's mass is thus the counts that each id has given to it, and a row
    that a batch leaves out only changes by the ratio of the masses.
    """

    budget = oversized_budget = IterationBudget(batch=2, before=3, with_extras=15, after=10)

    def __init__(self, settings: Settings, state: State) -> None:
        self._settings, self._state = settings, state
        order = ORDER.get(state)
        self._factors = [LazyFactor(state, n, settings.rank, settings.dtype) for n in range(order)]
        self._time = self._factors[-1]
        self._ages = Ages(state, settings.half_life)
        self._identities = np.tile(np.eye(settings.rank), (order, 1, 1))
        if MASSES.find(state) is None:
            MASSES.set(state, np.zeros((order, settings.rank)))

    def candidate(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> EmCandidate:
        candidate = self._candidate(entries, shape, backend)
        candidate.start(self._first_splits(candidate.modes))
        candidate.settles_time = len(self._time.table.data) > 0
        return candidate

    def refit_candidate(self, entries: Batch, backend: Backend) -> EmCandidate:
        candidate = self._candidate(
            entries, tuple(factor.table.size for factor in self._factors), backend
        )
        candidate.retract()
        return candidate

    def keep(self, candidate: EmCandidate, shape: tuple[int, ...]) -> None:
        rank, touched, past = self._settings.rank, candidate.entries.rows, candidate.past
        rows, ones = (
            candidate.factor_rows(self._ages.weights(touched[-1], shape[-1])),
            np.ones(rank),
        )
        steps = factor_steps(past.membership, past.rest, self._masses(shape[-1]), candidate.masses)
        for mode, own in enumerate(candidate.modes):
            self._factors[mode].advance(shape[mode], steps[mode], touched[mode], rows[own], ones)
        MASSES.set(self._state, candidate.masses[:, :rank].copy())

    def activity(self, steps: np.ndarray, size: int) -> np.ndarray:
        return self._counts(len(self._factors) - 1, steps, size)

    def retire(self, first: int) -> None:
        self._time.drop_before(first)

    def erase(self, mode: int, rows: np.ndarray) -> None:
        """Each component loses the counts that these ids gave it, evenly over the other modes."""
        factor, rank = self._factors[mode], self._settings.rank
        left = 1 - factor.read(rows)[:, :rank].sum(axis=0, dtype=np.float64)
        factor.erase(rows)
        # Such a component's other columns are a record of what these ids did.
        if (theirs := left < _LEAST_SHARE_OF_OTHERS).any():
            sources = np.where(theirs, -1, np.arange(rank))
            self._remix(ComponentMap.selecting(sources, rank, len(self._factors)))
            left[theirs] = 1
        factor.rescale(1 / left)
        self._time.rescale(left)
        MASSES.set(self._state, MASSES.get(self._state) * left)

    def resize(self, rank: int) -> ComponentMap:
        if rank > self._settings.rank:
            components = raised(self._settings.rank, rank, len(self._factors))
        else:
            rows = [factor.dense().astype(np.float64) for factor in self._factors]
            components = merged(rows, rank, MASSES.get(self._state)[0])
        self._remix(components)
        return components

    def _remix(self, components: ComponentMap) -> None:
        for factor, matrix in zip(self._factors, components.matrices, strict=True):
            factor.remix(matrix)
        MASSES.set(self._state, MASSES.get(self._state) @ components.matrices[-1])

    def _candidate(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> EmCandidate:
        size, time = shape[-1], self._time
        bounds = [0, *accumulate(map(len, entries.rows))]
        counts = new_rows(bounds[-1], time.width, self._settings.dtype)
        for factor, rows, own in zip(self._factors, entries.rows, pairwise(bounds), strict=True):
            factor.read(rows, counts[slice(*own)])
        masses, weights = self._masses(size), self._ages.weights(entries.rows[-1], size)
        starts = np.array(bounds)
        sums = stored_counts(counts, starts, masses, weights, lanes_of(counts))
        past = PastCounts(starts, counts, *sums, self._identities)
        entries = weighted_by_step(entries, weights)
        others = partial(self._sample_others, entries.rows, size)
        return EmCandidate(entries, past, math.prod(shape[:-1]), backend, others)

    def _sample_others(self, touched: tuple[np.ndarray, ...], size: int) -> Iterator[np.ndarray]:
        for mode, factor in enumerate(self._factors):
            table, own = factor.table, touched[mode]
            stride = 1 + len(table.data) // _SAMPLED_ROWS
            rows = np.arange(table.first, table.size, stride)
            rows = rows[own.take(own.searchsorted(rows), mode="clip") != rows]
            yield np.maximum(self._counts(mode, rows, size), 0) * stride

    def _counts(self, mode: int, rows: np.ndarray, size: int) -> np.ndarray:
        """The stored counts of these rows, aged to when there are `size` time steps."""
        factor = self._factors[mode]
        is_time = factor is self._time
        scales = self._ages.weights(rows, size)[:, None] if is_time else self._masses(size)[mode]
        return factor.read(rows)[:, : factor.rank] * scales

    def _first_splits(self, modes: list[slice]) -> np.ndarray:
        """Of each slice's total: by the masses so far, or else at random."""
        masses, dtype = MASSES.get(self._state)[:1], self._settings.dtype
        if total := masses.sum():
            return padded(masses / total + 1 / masses.size, dtype)
        splits = new_rows(modes[-1].stop, self._time.width, dtype)
        for mode, own in enumerate(modes):
            fill_uniform(splits[own], np.ones(masses.size), self._settings.seed, 0, mode)
        return splits

    def _masses(self, size: int) -> np.ndarray:
        """The stored masses (order, rank), aged to when there are `size` time steps."""
        return MASSES.get(self._state) * self._ages.decay(self._time.table.size, size)
