"""The default solver: a cheap update for every batch, and now and then a search."""

from contextlib import nullcontext
from typing import Protocol, TypeVar

import numpy as np
from msgspec.structs import replace

from tensortide.backends.batch import Batch
from tensortide.backends.cpu import CpuBackend
from tensortide.backends.interface import Backend
from tensortide.backends.summaries import squared_norm
from tensortide.core.settings import Settings
from tensortide.errors import DivergedError
from tensortide.kernels.blas import one_blas_thread
from tensortide.solvers.ages import Ages
from tensortide.solvers.component_search.schedule import (
    after_batch,
    after_search,
    can_bend,
    is_oversized,
)
from tensortide.solvers.component_search.search import (
    Candidate,
    EarlierSteps,
    IterationBudget,
    SearchResult,
    search,
)
from tensortide.solvers.interface import Progress
from tensortide.solvers.replay_buffer import SlidingReplayBuffer
from tensortide.state import State
from tensortide.state.component_map import ComponentMap
from tensortide.state.schema.model import BATCHES
from tensortide.state.schema.solvers import SEARCH_SCHEDULE, SearchSchedule
from tensortide.tensor.entries import Entries

# A first batch is a static decomposition. A large one gets fewer rounds, to this many entries.
_STATIC = IterationBudget(batch=10, before=3, with_extras=15, after=10, rounds=4)
_STATIC_ENTRIES = 4_000_000
_STEPS_LOOKED_BACK = 1024


_Candidate = TypeVar("_Candidate", bound=Candidate)


class Learner(Protocol[_Candidate]):
    """A method that the search can run on. It makes candidates from the state and stores them."""

    budget: IterationBudget
    """What is enough once there is a model to start from."""
    oversized_budget: IterationBudget
    """For the search that a batch far larger than usual gets before anything else."""

    def candidate(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> _Candidate:
        """A candidate for entries that the model has not seen."""

    def refit_candidate(self, entries: Batch, backend: Backend) -> _Candidate:
        """A candidate for learning again all entries of the newest time steps."""

    def keep(self, candidate: _Candidate, shape: tuple[int, ...]) -> None: ...

    def activity(self, steps: np.ndarray, size: int) -> np.ndarray:
        """As a candidate's, for stored time steps, once there are `size` of them."""

    def retire(self, first: int) -> None: ...

    def erase(self, mode: int, rows: np.ndarray) -> None: ...

    def resize(self, rank: int) -> ComponentMap: ...


class SearchingSolver:
    """A search runs on the replay buffer's entries, in this process. For a batch that the buffer
    cannot take it runs on that batch, through the backend."""

    def __init__(self, settings: Settings, state: State, learner: Learner) -> None:
        self._settings, self._state, self._learner = settings, state, learner
        self._replay = SlidingReplayBuffer(state, settings.dtype)
        self._ages = Ages(state, settings.half_life)
        self._tolerance = 1e-4 if settings.tol is None else settings.tol

    def fit(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> Progress:
        learner, batch = self._learner, BATCHES.get(self._state)
        budget = learner.budget if batch else _static_budget(entries)
        sweeps = self._settings.max_iters or budget.batch
        schedule = SEARCH_SCHEDULE.get(self._state, SearchSchedule())
        size = squared_norm(entries)
        if self._replay.takes(entries):
            # Now, as nothing may fail once the state has changed. The batch keeps what it fetched.
            entries.fetch()
        candidate = learner.candidate(entries, shape, backend)
        if is_oversized(schedule, size) and can_bend(candidate):
            self._search(candidate, learner.oversized_budget, shape)
        progress = candidate.converge(sweeps, self._tolerance)
        schedule = after_batch(schedule, batch, progress.fit, size)

        # On a first batch, a tolerance of 0 asks for exactly those sweeps.
        due = batch >= schedule.due and bool(batch or self._tolerance)
        if due and not (batch and self._replay.takes(entries)):
            result = self._search(candidate, budget, shape)
            schedule = after_search(schedule, batch, *_extent(entries), result)
            progress, due = candidate.converge(sweeps, self._tolerance / 10), False
        with self._state.restored_on_error() if due else nullcontext():
            learner.keep(candidate, shape)
            self._replay.add(entries)
            if due and (recent := self._replay.entries()):
                result = self._refit(recent, shape)
                schedule = after_search(schedule, batch, *_extent(recent), result)
        SEARCH_SCHEDULE.set(self._state, schedule)
        return progress

    def retire(self, first: int) -> None:
        self._learner.retire(first)
        self._replay.forget_before(first)

    def erase(self, mode: int, rows: np.ndarray) -> None:
        self._learner.erase(mode, rows)
        self._replay.erase(mode, rows)

    def resize(self, rank: int) -> ComponentMap:
        """Searches start over with the next batch, and put the new rank to use."""
        SEARCH_SCHEDULE.set(self._state, replace(SEARCH_SCHEDULE.get(self._state), due=0, gap=1.0))
        return self._learner.resize(rank)

    def _refit(self, recent: Entries, shape: tuple[int, ...]) -> SearchResult:
        candidate = self._learner.refit_candidate(recent, CpuBackend())
        try:
            result = self._search(candidate, self._learner.budget, shape)
        except DivergedError:
            # The batch is not at fault, so it must not be refused.
            return SearchResult(paid_off=False, evicted_after=0)
        self._learner.keep(candidate, shape)
        if result.evicted_after:
            # The next search can then forget the evicted pattern's last entries too.
            self._replay.forget_before(shape[-1] - result.evicted_after)
        return result

    def _search(
        self, candidate: Candidate, budget: IterationBudget, shape: tuple[int, ...]
    ) -> SearchResult:
        steps = candidate.entries.rows[-1]
        before = self._ages.newest_rows(steps.item(0), _STEPS_LOOKED_BACK)
        order = self._ages.positions(np.append(before, steps)).argsort(kind="stable")
        earlier = EarlierSteps(self._learner.activity(before, shape[-1]), order)
        rng = np.random.default_rng([self._settings.seed, BATCHES.get(self._state)])
        # Its products would otherwise round by the number of threads.
        with one_blas_thread():
            return search(candidate, budget, earlier, rng)


def _extent(entries: Batch) -> tuple[int, int]:
    """The entries and the rows that a search works on."""
    return entries.nnz, sum(map(len, entries.rows))


def _static_budget(entries: Batch) -> IterationBudget:
    affordable = max(1, _STATIC_ENTRIES // entries.nnz)
    return _STATIC._replace(rounds=min(affordable, _STATIC.rounds))
