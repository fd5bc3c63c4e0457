"""The default solver: a cheap update for every batch, and now and then a search."""

import numpy as np
from msgspec.structs import asdict

from tensortide.backends.cpu import CpuBackend
from tensortide.backends.interface import Backend
from tensortide.core.settings import Settings
from tensortide.errors import DivergedError
from tensortide.solvers.component_search.interface import Draft, Effort, Learner
from tensortide.solvers.component_search.schedule import Schedule
from tensortide.solvers.component_search.search import Outcome, search
from tensortide.solvers.interface import Progress
from tensortide.solvers.replay_buffer import SlidingReplayBuffer
from tensortide.state import State
from tensortide.tensor.entries import Entries

# A first batch is a static decomposition. A large one gets fewer rounds, to this many entries.
_STATIC = Effort(batch=10, before=3, with_spares=15, after=10, rounds=4)
_STATIC_ENTRIES = 4_000_000
_STEPS_LOOKED_BACK = 1024


class SearchingSolver:
    """A search runs on the recent entries, in this process. For a batch that cannot be kept among
    them it runs on that batch, through the backend."""

    def __init__(self, settings: Settings, state: State, learner: Learner) -> None:
        self._settings, self._meta, self._learner = settings, state.meta, learner
        self._recent = SlidingReplayBuffer(state)
        self._tolerance = 1e-4 if settings.tol is None else settings.tol

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        learner, batch = self._learner, self._meta["batches"]
        effort = learner.effort if batch else _static_effort(entries)
        sweeps = self._settings.max_iters or effort.batch
        schedule = Schedule(**self._meta.get("schedule", {}))
        size = float(np.einsum("i,i", entries.values, entries.values, dtype=np.float64))
        draft = learner.draft(entries, shape, backend)
        if schedule.is_outsize(size):
            self._search(draft, learner.outsize_effort, shape)
        progress = draft.converge(sweeps, self._tolerance)
        schedule = schedule.after_batch(batch, progress.fit, size)

        # On a first batch, a tolerance of 0 asks for exactly those sweeps.
        due = batch >= schedule.due and bool(batch or self._tolerance)
        if due and not (batch and self._recent.takes(entries)):
            outcome = self._search(draft, effort, shape)
            schedule = schedule.after_search(batch, *_extent(entries), outcome)
            progress, due = draft.converge(sweeps, self._tolerance / 10), False
        learner.keep(draft, shape)
        self._recent.add(entries)
        if due and (recent := self._recent.entries()):
            outcome = self._relearn(recent, shape)
            schedule = schedule.after_search(batch, *_extent(recent), outcome)
        self._meta["schedule"] = asdict(schedule)
        return progress

    def retire(self, first: int) -> None:
        self._learner.retire(first)
        self._recent.forget_before(first)

    def _relearn(self, recent: Entries, shape: tuple[int, ...]) -> Outcome:
        draft = self._learner.redraft(recent, CpuBackend())
        try:
            outcome = self._search(draft, self._learner.effort, shape)
        except DivergedError:
            # The batch is already learnt, so it must not be reported as refused.
            return Outcome(fruitful=False, since_death=0)
        self._learner.keep(draft, shape)
        if outcome.since_death:
            # The next search can then forget the dead pattern's last entries too.
            self._recent.forget_before(shape[-1] - outcome.since_death)
        return outcome

    def _search(self, draft: Draft, effort: Effort, shape: tuple[int, ...]) -> Outcome:
        first = draft.entries.rows[-1].item(0)
        earlier = np.arange(max(0, first - _STEPS_LOOKED_BACK), first)
        rng = np.random.default_rng([self._settings.seed, self._meta["batches"]])
        return search(draft, effort, self._learner.activity(earlier, shape[-1]), rng)


def _extent(entries: Entries) -> tuple[int, int]:
    """The entries and the rows that a search works on."""
    return len(entries.values), sum(map(len, entries.rows))


def _static_effort(entries: Entries) -> Effort:
    affordable = max(1, _STATIC_ENTRIES // len(entries.values))
    return _STATIC._replace(rounds=min(affordable, _STATIC.rounds))
