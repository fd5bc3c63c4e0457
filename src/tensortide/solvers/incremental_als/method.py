"""DTD with a half-life, and able to learn its newest time steps again."""

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.backends.summaries import (
    weighted_by_step,
)
from tensortide.core.half_life import total_weight
from tensortide.core.settings import Settings
from tensortide.kernels.dense import gram
from tensortide.kernels.least_squares import ALL, CROSS, OLD, UNTOUCHED, normalising_scales
from tensortide.solvers.ages import Ages
from tensortide.solvers.component_search.search import IterationBudget
from tensortide.solvers.dtd.gram_factor import remixed_gram
from tensortide.solvers.dtd.solver import Dtd, Start
from tensortide.solvers.incremental_als.candidate import AlsCandidate
from tensortide.state import State
from tensortide.state.component_map import ComponentMap
from tensortide.state.schema.solvers import AGED_GRAM, AGED_UNDER

_LEAST_SQUARED_NORM = 1e-60


class IncrementalAls:
    """A step's weight enters as its square root, on the step's entries and on its time row.

    The Gram of the time rows so weighted is kept beside the plain one.
    """

    budget = IterationBudget(batch=1, before=2, with_extras=8, after=4)
    # A single sweep without extra components would bend every component toward a huge value.
    oversized_budget = budget._replace(before=0)

    def __init__(self, settings: Settings, state: State) -> None:
        self._settings, self._state, self._dtd = settings, state, Dtd(settings, state)
        self._time = self._dtd.factors[-1]
        self._ages = Ages(state, settings.half_life)
        if not settings.half_life:
            AGED_GRAM.remove(state)
            AGED_UNDER.remove(state)
        elif AGED_UNDER.get(state, None) != settings.half_life:
            AGED_GRAM.set(state, self._count_aged_gram())
            AGED_UNDER.set(state, settings.half_life)

    def candidate(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> AlsCandidate:
        return self._candidate(entries, shape[-1], self._time.table.size, backend)

    def refit_candidate(self, entries: Batch, backend: Backend) -> AlsCandidate:
        return self._candidate(entries, self._time.table.size, entries.rows[-1].item(0), backend)

    def keep(self, candidate: AlsCandidate, shape: tuple[int, ...]) -> None:
        time, steps = len(shape) - 1, candidate.entries.rows[-1]
        scales = normalising_scales(candidate.grams)
        # Rows this small round to zero, and would no longer match their Gram.
        candidate.steps[time][:, candidate.grams[time, ALL].diagonal() < _LEAST_SQUARED_NORM] = 0
        candidate.leave_unit()
        if len(candidate.evicted):
            candidate.steps[time][candidate.evicted] = 0
        if self._settings.half_life:
            aged = candidate.grams[time, ALL] * np.outer(scales[time], scales[time])
            AGED_GRAM.set(self._state, aged)
            candidate.workspace.rows(time)[:] /= self._roots(steps, shape[time])
            candidate.grams[time, UNTOUCHED] = self._time.split(steps)[1]
        self._dtd.keep(candidate, shape, scales)

    def activity(self, steps: np.ndarray, size: int) -> np.ndarray:
        return np.square(self._time.read(steps)[:, : self._time.rank] * self._roots(steps, size))

    def retire(self, first: int) -> None:
        self._dtd.retire(first)

    def erase(self, mode: int, rows: np.ndarray) -> None:
        self._remix_aged_gram(np.diag(self._dtd.erase_into_time(mode, rows)))

    def resize(self, rank: int) -> ComponentMap:
        components = self._dtd.resize(rank, AGED_GRAM.find(self._state))
        self._remix_aged_gram(components.matrices[-1])
        return components

    def _remix_aged_gram(self, matrix: np.ndarray) -> None:
        if (aged := AGED_GRAM.find(self._state)) is not None:
            AGED_GRAM.set(self._state, remixed_gram(aged, matrix))

    def _candidate(self, entries: Batch, size: int, fresh: int, backend: Backend) -> AlsCandidate:
        """The history leaves out the time steps from `fresh` on."""
        starts, grams = self._dtd.start(entries)
        time, steps, rank = len(starts) - 1, entries.rows[-1], self._time.rank
        if self._settings.half_life or fresh < self._time.table.size:
            rows, stored = starts[time][0], len(starts[time][1])
            if self._settings.half_life:
                roots = self._roots(steps, size)
                rows *= roots
                entries = weighted_by_step(entries, roots[:, 0])
                grams[time, UNTOUCHED] = self._aged_gram_without(rows[:stored], size)
            prior = rows[: steps.searchsorted(fresh)].copy()
            grams[time, OLD] = grams[time, CROSS] = grams[time, UNTOUCHED] + gram(prior, rank)
            grams[time, ALL] = grams[time, UNTOUCHED] + gram(rows, rank)
            starts[time] = Start(rows, prior)
        order = [time, *range(time)] if len(self._time.table.data) else [*range(time), time]
        return AlsCandidate(self._settings, entries, starts, grams, order, backend)

    def _count_aged_gram(self) -> np.ndarray:
        """Retired rows are taken to be alike, and to have come one after another."""
        table, time = self._time.table, self._time
        steps = np.flatnonzero(table.data[:, -1]) + table.first
        rows = time.read(steps).astype(np.float64)
        weights = self._ages.weights(steps, table.size)
        retired = total_weight(0, table.first, self._settings.half_life) / max(table.first, 1)
        return (rows.T * weights) @ rows + time.retired_gram * retired * weights.min(initial=1)

    def _aged_gram_without(self, rows: np.ndarray, size: int) -> np.ndarray:
        decay = self._ages.decay(self._time.table.size, size)
        whole = AGED_GRAM.get(self._state) * decay
        if not len(rows):
            return whole
        # The rows are rounded, which must not leave the rest indefinite.
        norms = np.sqrt(np.maximum(whole.diagonal(), 1e-100))
        sizes = np.outer(norms, norms)
        values, vectors = np.linalg.eigh((whole - gram(rows, self._time.rank)) / sizes)
        return (vectors * np.where(values > 1e-5, values, 0)) @ vectors.T * sizes

    def _roots(self, steps: np.ndarray, size: int) -> np.ndarray:
        return np.sqrt(self._ages.weights(steps, size))[:, None]
