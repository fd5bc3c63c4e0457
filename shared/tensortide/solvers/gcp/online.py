"""OnlineGCP (Phipps, Johnson and Kolda, 2023), extended so that every mode may grow."""

import math
from typing import NamedTuple

import numpy as np

from tensortide.entries import Entries
from tensortide.errors import DivergedError
from tensortide.partials.interface import Backend
from tensortide.settings import GcpSettings, Settings
from tensortide.solvers.gcp.active_rows import ActiveRows
from tensortide.solvers.gcp.descent import Descent, Schedule
from tensortide.solvers.gcp.guesses import Guesses
from tensortide.solvers.gcp.modes import IdMode, TimeMode
from tensortide.solvers.gcp.objective import History, Objective
from tensortide.solvers.gcp.reservoir import Reservoir
from tensortide.solvers.gcp.sampler import Sampler
from tensortide.solvers.gcp.scores import per_squared_norm, share_explained
from tensortide.solvers.gcp.warm_start import WarmStart
from tensortide.solvers.interface import Progress
from tensortide.state import State

_EPOCHS, _STATIC_EPOCHS, _PROVISIONAL_EPOCHS = 2, 25, 2
# A static fit has far to go, and the gain of a short epoch would drown in the sampling noise.
_STATIC_STEPS_PER_STEP = 4
# The factor rate finds its own level: it rises after a first epoch that was kept, and else falls.
_FIRST_RATE, _RATE_RISE, _RATE_FALL, _LEAST_RATE, _MOST_RATE = 0.02, 1.1, 0.5, 1e-6, 0.1


class _Batch(NamedTuple):
    entries: Entries
    active: ActiveRows
    fresh: np.ndarray
    """Marks the time slices that are given whole, as opposed to being corrected."""
    guesses: Guesses
    rng: np.random.Generator


class OnlineGcp:
    """Leaves every column but time's with norm 1, unless `factor_penalty` sets their scale."""

    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.gcp, self.state = settings, settings.gcp or GcpSettings(), state
        time = state.meta["order"] - 1
        self._ids = [IdMode(settings, state, mode) for mode in range(time)]
        self._time = TimeMode(settings, state, time)
        self._reservoir, self._warm_start = Reservoir(settings, state), WarmStart(settings, state)
        state.meta.setdefault("gcp/rate", _FIRST_RATE)

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        static = self._warm_start.lasts
        batch = self._gather(self._warm_start.joined(entries), static)
        with np.errstate(over="ignore", invalid="ignore"):
            descent = self._fit_all(batch, backend) if static else self._fit_step(batch, backend)
        if static:
            self._reservoir.clear()
            self._warm_start.keep(batch.entries)
        self._keep(batch, descent, shape)

        values = batch.entries.values[batch.fresh[batch.entries.cells[:, -1]]]
        cells = batch.fresh.sum() * batch.active.slice_size
        loss = descent.slice_losses[batch.fresh].sum()
        return Progress(descent.values, share_explained(self.settings, loss, values, cells))

    def retire(self, first: int) -> None:
        self._warm_start.end()
        self._time.drop_before(first)

    def _gather(self, entries: Entries, static: bool) -> _Batch:
        rng = np.random.default_rng([self.settings.seed, self.state.meta["batches"]])
        *ids, steps = entries.rows
        selections = [m.select(rows, rng.random()) for m, rows in zip(self._ids, ids, strict=True)]
        selections.append(self._time.select(steps))
        modes = zip((*self._ids, self._time), selections, strict=True)
        active = ActiveRows(selections, [mode.factor.read(chosen.rows) for mode, chosen in modes])
        fresh = static | (self._time.stiffness(steps) == 0)
        return _Batch(entries, active, fresh, Guesses(self.settings, entries, active), rng)

    def _fit_all(self, batch: _Batch, backend: Backend) -> Descent:
        """A static fit, of all modes at once."""
        if self.state.meta["batches"]:
            self._start_times(batch, ~batch.active.modes[-1].any(axis=1))
            self._start_new_ids(batch.active, 1.0)
        else:
            batch.guesses.draw(batch.rng)
        sizes, floors = batch.guesses.sizes()
        moments = np.zeros((len(sizes), 2, self.settings.rank + 1))
        descent = self._descent(batch, None, moments, floors, backend)
        epochs = (
            _STATIC_EPOCHS if self._warm_start.is_complete(batch.entries) else _PROVISIONAL_EPOCHS
        )
        schedule = self._schedule(epochs, _STATIC_STEPS_PER_STEP * self.gcp.epoch_steps)
        descent.run(range(batch.active.order), self.gcp.time_rate * sizes, schedule)
        return descent

    def _fit_step(self, batch: _Batch, backend: Backend) -> Descent:
        """The time rows with a fresh ADAM, then the others with the moments that they had."""
        active, gcp, meta = batch.active, self.gcp, self.state.meta
        self._start_times(batch, batch.fresh)
        history = self._history(batch)
        sizes, floors = batch.guesses.sizes()
        moments = np.zeros((len(sizes), 2, self.settings.rank + 1))
        for n, mode in enumerate(self._ids):
            moments[active.spans[n]] = mode.moments(active.selections[n].rows)
        descent = self._descent(batch, history, moments, floors, backend)

        epochs = self.settings.max_iters or round(_EPOCHS * math.sqrt(len(batch.fresh)))
        schedule, time = self._schedule(epochs, gcp.epoch_steps), active.order - 1
        descent.run(range(time, time + 1), gcp.time_rate * sizes, schedule)
        new = np.concatenate([selection.new for selection in active.selections])
        rates = np.where(new, gcp.time_rate, gcp.factor_rate or meta["gcp/rate"])
        change = _RATE_RISE if descent.run(range(time), rates * sizes, schedule) else _RATE_FALL
        meta["gcp/rate"] = min(max(meta["gcp/rate"] * change, _LEAST_RATE), _MOST_RATE)
        return descent

    def _history(self, batch: _Batch) -> History:
        """Also starts the new ids, as the history has to know what they were before."""
        active, steps = batch.active, batch.entries.rows[-1]
        window = self._reservoir.window(max(self._time.factor.table.size, int(steps[-1])))
        # A new id has had only zeros so far, which for most losses is what a zero row says.
        was_zero = self.settings.missing == "zero" and not batch.guesses.logarithmic
        self._start_new_ids(active, 0.0 if was_zero else 1.0)
        history = History(active, self.settings.rank, window, self._time.stiffness(steps))
        if was_zero and any(selection.new.any() for selection in active.selections[:-1]):
            self._start_new_ids(active, 1 / (1 + self._reservoir.memory))
            history.moved(range(active.order - 1))
        return history

    def _start_times(self, batch: _Batch, slices: np.ndarray) -> None:
        batch.guesses.follow(slices, self._time.typical, self.state.meta["gcp/level"])

    def _start_new_ids(self, active: ActiveRows, share: float) -> None:
        for n, mode in enumerate(self._ids):
            active.modes[n][active.selections[n].new, : self.settings.rank] = share * mode.typical

    def _schedule(self, epochs: int, steps: int) -> Schedule:
        return Schedule(epochs, steps, self.gcp.max_failures, self.settings.tol or 0.0)

    def _descent(
        self,
        batch: _Batch,
        history: History | None,
        moments: np.ndarray,
        floors: np.ndarray,
        backend: Backend,
    ) -> Descent:
        entries, active = batch.entries, batch.active
        sampler = Sampler(self.settings, entries, active, batch.fresh, backend, batch.rng)
        descent = Descent(Objective(self.gcp, active, sampler, history), moments, floors)
        if not math.isfinite(descent.value):
            raise DivergedError(f"the batch's values overflow {self.settings.dtype}")
        return descent

    def _keep(self, batch: _Batch, descent: Descent, shape: tuple[int, ...]) -> None:
        active, fresh, rank = batch.active, batch.fresh, self.settings.rank
        time_scales = np.ones(active.values.shape[1])
        for n, mode in enumerate(self._ids):
            norms = active.column_norms(n)
            norms[(norms == 0) | (self.gcp.factor_penalty > 0)] = 1
            time_scales *= norms
            mode.write(shape[n], active.selections[n].rows, active.modes[n], 1 / norms)
            mode.keep(active.selections[n], descent.moments[active.spans[n]])
            mode.typical = active.mean(n) / norms

        steps, rows = batch.entries.rows[-1], active.modes[-1]
        stiffness = batch.guesses.stiffness()[fresh]
        local_losses = per_squared_norm(descent.slice_losses, batch.entries)[fresh]
        self._time.write(shape[-1], steps, rows, time_scales)
        self._time.keep(steps[fresh], local_losses, stiffness)
        self._reservoir.offer(steps[fresh], stiffness, rows[fresh, :rank], batch.rng)
        self._reservoir.rescale(time_scales[:rank])
        if fresh[-1] and steps[-1] == shape[-1] - 1:
            self.state.meta["gcp/level"] = float(batch.guesses.levels[-1])
