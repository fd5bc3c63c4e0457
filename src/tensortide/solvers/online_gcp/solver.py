"""OnlineGCP (Phipps, Johnson and Kolda, 2023), extended so that every mode may grow."""

import math

import numpy as np

from tensortide.backends.cpu import CpuBackend
from tensortide.backends.interface import Backend
from tensortide.core.settings import GcpSettings, Settings
from tensortide.solvers.interface import Progress
from tensortide.solvers.online_gcp.active_rows import ActiveRows
from tensortide.solvers.online_gcp.batch import Batch
from tensortide.solvers.online_gcp.descent import Descent, Schedule
from tensortide.solvers.online_gcp.history import History
from tensortide.solvers.online_gcp.modes import IdMode, TimeMode
from tensortide.solvers.online_gcp.objective import Term
from tensortide.solvers.online_gcp.replay import Replay
from tensortide.solvers.online_gcp.reservoir import Reservoir
from tensortide.solvers.online_gcp.reviews import Reviews
from tensortide.state import State
from tensortide.tensor.entries import Entries

_EPOCHS, _STATIC_EPOCHS, _REVIEW_EPOCHS, _PROVISIONAL_EPOCHS = 2, 25, 12, 3
# A static fit of very many rows gets fewer epochs, down to this many rows over all of them.
_STATIC_ROWS = 2**22
# Reviews finish what a step leaves undone.
_AUTO = GcpSettings(epoch_steps=10)
# A static fit has far to go, and the gain of a short epoch would drown in the sampling noise.
_STATIC_EPOCH_STEPS = 40
# The factor rate finds its own level: it rises after a first epoch that was kept, and else falls.
_FIRST_RATE, _RATE_RISE, _RATE_FALL, _LEAST_RATE, _MOST_RATE = 0.02, 1.1, 0.8, 1e-4, 0.1


class OnlineGcp:
    """Leaves every column but time's with norm 1, unless `factor_penalty` sets their scale.

    As solver "auto" it has `Replay` for its history term, and its `Reviews` go on.
    """

    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state = settings, state
        self.gcp = _AUTO if settings.solver == "auto" else settings.gcp or GcpSettings()
        time = state.meta["order"] - 1
        self._ids = [IdMode(settings, state, mode) for mode in range(time)]
        self._time = TimeMode(settings, state, time)
        self._reservoir, self._reviews = Reservoir(settings, state), Reviews(settings, state)
        state.meta.setdefault("gcp/rate", _FIRST_RATE)

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        fresh = self._time.stiffness(entries.rows[-1]) == 0
        batch = self._batch(entries, fresh, backend)
        if self.state.meta["batches"]:
            descent = self._fit_step(batch)
        else:
            batch.guesses.draw(batch.rng)
            epochs = _PROVISIONAL_EPOCHS if self._reviews.awaits(entries) else _STATIC_EPOCHS
            descent = self._fit_all(batch, [], epochs)
        self._keep(batch, descent, shape)
        if recent := self._reviews.after(entries, self._reservoir.steps):
            self._review(recent, shape)
        return batch.progress(descent)

    def retire(self, first: int) -> None:
        self._reviews.forget_before(first)
        self._time.drop_before(first)

    def _batch(self, entries: Entries, fresh: np.ndarray, backend: Backend) -> Batch:
        rng = np.random.default_rng([self.settings.seed, self.state.meta["batches"]])
        *ids, steps = entries.rows
        selections = [m.select(rows, rng.random()) for m, rows in zip(self._ids, ids, strict=True)]
        selections.append(self._time.select(steps))
        modes = zip((*self._ids, self._time), selections, strict=True)
        active = ActiveRows(selections, [mode.factor.read(chosen.rows) for mode, chosen in modes])
        return Batch(self.settings, entries, active, fresh, backend, rng)

    def _fit_step(self, batch: Batch) -> Descent:
        """The time rows with a fresh ADAM, then the others with the moments that they had."""
        active, gcp, meta = batch.active, self.gcp, self.state.meta
        batch.guesses.follow(batch.fresh, self._time.typical, meta["gcp/level"])
        # A new id has had only zeros so far, which for most losses is what a zero row says.
        was_zero = self.settings.missing == "zero" and not batch.guesses.logarithmic
        self._start_new_ids(active, 0.0 if was_zero else 1.0)
        history = self._history(batch, self._time.factor.table.size, 0)
        if was_zero and any(selection.new.any() for selection in active.selections[:-1]):
            self._start_new_ids(active, 1 / (1 + self._reservoir.memory()))
            for term in history:
                term.moved(range(active.order - 1))
        descent = batch.descent(history)
        for n, mode in enumerate(self._ids):
            descent.moments[active.spans[n]] = mode.moments(active.selections[n].rows)

        epochs = self.settings.max_iters or round(_EPOCHS * math.sqrt(len(batch.fresh)))
        schedule, time = self._schedule(epochs, gcp.epoch_steps), active.order - 1
        descent.run(range(time, time + 1), gcp.time_rate, schedule)
        new = np.concatenate([selection.new for selection in active.selections])
        rates = np.where(new, gcp.time_rate, gcp.factor_rate or meta["gcp/rate"])
        change = _RATE_RISE if descent.run(range(time), rates, schedule) else _RATE_FALL
        meta["gcp/rate"] = min(max(meta["gcp/rate"] * change, _LEAST_RATE), _MOST_RATE)
        return descent

    def _fit_all(self, batch: Batch, history: list[Term], epochs: int) -> Descent:
        """A static fit, of all modes at once."""
        descent = batch.descent(history)
        epochs = min(epochs, max(_PROVISIONAL_EPOCHS, _STATIC_ROWS // len(batch.active.values)))
        schedule = self._schedule(epochs, max(_STATIC_EPOCH_STEPS, self.gcp.epoch_steps))
        descent.run(range(batch.active.order), self.gcp.time_rate / (2 if history else 1), schedule)
        return descent

    def _review(self, entries: Entries, shape: tuple[int, ...]) -> None:
        steps = entries.rows[-1]
        # Its entries are bounded, and too few to repay so many round trips to workers.
        batch = self._batch(entries, np.ones(len(steps), bool), CpuBackend())
        history = self._history(batch, int(steps[0]), len(steps))
        epochs = _REVIEW_EPOCHS if history else _STATIC_EPOCHS
        self._keep(batch, self._fit_all(batch, history, epochs), shape)

    def _history(self, batch: Batch, before: int, skipped: int) -> list[Term]:
        """What holds the model to the steps before this one, which leaves out the `skipped`
        newest, and to what the batch's late steps had."""
        reservoir, rank = self._reservoir, self.settings.rank
        late = self._time.stiffness(batch.entries.rows[-1]) * ~batch.fresh
        # With missing="zero", the sampler holds late steps to the values that they had.
        late *= self.settings.missing == "unknown"
        past, window = reservoir.rows_before(before), np.zeros((rank, rank))
        terms: list[Term] = []
        if len(past) and self.settings.solver == "auto":
            memory, largest = reservoir.memory(skipped), self.state.meta["gcp/largest"]
            terms.append(Replay(self.settings, batch, past, memory, largest))
        else:
            window = reservoir.window(before, skipped)
        if window.any() or late.any():
            terms.append(History(batch.active, rank, window, late))
        return terms

    def _start_new_ids(self, active: ActiveRows, share: float) -> None:
        for n, mode in enumerate(self._ids):
            active.modes[n][active.selections[n].new, : self.settings.rank] = share * mode.typical

    def _schedule(self, epochs: int, steps: int) -> Schedule:
        return Schedule(epochs, steps, self.gcp.max_failures, self.settings.tol or 0.0)

    def _keep(self, batch: Batch, descent: Descent, shape: tuple[int, ...]) -> None:
        active, fresh, rank = batch.active, batch.fresh, self.settings.rank
        time_scales = np.ones(active.values.shape[1])
        for n, mode in enumerate(self._ids):
            norms = active.column_norms(n)
            norms[(norms == 0) | (self.gcp.factor_penalty > 0)] = 1
            time_scales *= norms
            mode.write(shape[n], active.selections[n].rows, active.modes[n], 1 / norms)
            mode.keep(active.selections[n], descent.moments[active.spans[n]])
            mode.typical = active.mean(n) / norms

        steps, rows, new = batch.entries.rows[-1], active.modes[-1], active.selections[-1].new
        stiffness = batch.guesses.stiffness()[fresh]
        self._time.write(shape[-1], steps, rows, time_scales)
        self._time.keep(steps[fresh], batch.local_losses(descent)[fresh], stiffness)
        self._reservoir.offer(steps[fresh], stiffness, rows[fresh, :rank], new[fresh], batch.rng)
        self._reservoir.rescale(time_scales[:rank])
        meta = self.state.meta
        meta["gcp/largest"] = max(meta.get("gcp/largest", 0), float(batch.entries.values.max()))
        if fresh[-1] and steps[-1] == shape[-1] - 1:
            meta["gcp/level"] = float(batch.guesses.levels[-1])
