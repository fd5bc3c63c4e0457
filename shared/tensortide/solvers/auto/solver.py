"""The default solver: a cheap update for every batch, and now and then a search."""

import numpy as np
from msgspec.structs import asdict

from tensortide.entries import Entries
from tensortide.partials.cpu import CpuBackend
from tensortide.partials.interface import Backend
from tensortide.settings import Settings
from tensortide.solvers.auto.drafts import Draft, Learner
from tensortide.solvers.auto.recent import Recent
from tensortide.solvers.auto.schedule import Schedule
from tensortide.solvers.auto.search import search
from tensortide.solvers.interface import Progress
from tensortide.state import State

_FIRST_SWEEPS = 10
# A first batch is a static decomposition. It gets as many rounds as fit this many entries.
_STATIC_ROUNDS, _STATIC_ENTRIES, _STATIC_SWEEPS = 4, 4_000_000, 20
_STEPS_LOOKED_BACK = 1024


class Auto:
    """A search runs on the recent entries, in this process. For a batch that cannot be kept among
    them it runs on that batch, through the backend."""

    def __init__(self, settings: Settings, state: State, learner: Learner) -> None:
        self._settings, self._meta, self._learner = settings, state.meta, learner
        self._recent = Recent(state)
        self._tolerance = 1e-4 if settings.tol is None else settings.tol

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        settings, learner, batch = self._settings, self._learner, self._meta["batches"]
        draft = learner.draft(entries, shape, backend)
        sweeps = settings.max_iters or (learner.sweeps(entries) if batch else _FIRST_SWEEPS)
        progress = draft.converge(sweeps, self._tolerance)
        schedule = Schedule(**self._meta.get("schedule", {}))
        schedule = schedule.after_batch(batch, progress.fit, float(np.abs(entries.values).sum()))
        # On a first batch, a tolerance of 0 asks for exactly those sweeps.
        due = batch >= schedule.due and bool(batch or self._tolerance)
        if due and not (batch and self._recent.takes(entries)):
            schedule, due = schedule.after_search(batch, self._search(draft, shape)), False
            progress = draft.converge(sweeps if batch else _STATIC_SWEEPS, self._tolerance / 10)
        learner.keep(draft, shape)
        self._recent.add(entries)
        if due and (recent := self._recent.entries()):
            draft = learner.redraft(recent, CpuBackend())
            schedule = schedule.after_search(batch, self._search(draft, shape))
            learner.keep(draft, shape)
        self._meta["schedule"] = asdict(schedule)
        return progress

    def retire(self, first: int) -> None:
        self._learner.retire(first)
        self._recent.forget_before(first)

    def _search(self, draft: Draft, shape: tuple[int, ...]) -> bool:
        batch, first = self._meta["batches"], draft.entries.rows[-1].item(0)
        earlier = np.arange(max(0, first - _STEPS_LOOKED_BACK), first)
        affordable = _STATIC_ENTRIES // len(draft.entries.values)
        rounds = 1 if batch else max(1, min(affordable, _STATIC_ROUNDS))
        rng = np.random.default_rng([self._settings.seed, batch])
        return search(draft, rounds, self._learner.activity(earlier, shape[-1]), rng)
