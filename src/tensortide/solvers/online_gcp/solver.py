"""OnlineGCP (Phipps, Johnson and Kolda, 2023), extended so that every mode may grow."""

import math

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.cpu import CpuBackend
from tensortide.backends.interface import Backend
from tensortide.core.limits import MAX_IDS_PER_MODE
from tensortide.core.losses import LOSSES
from tensortide.core.settings import GcpSettings, Settings
from tensortide.errors import DivergedError
from tensortide.solvers.ages import Ages
from tensortide.solvers.interface import Progress
from tensortide.solvers.online_gcp.active_rows import ActiveRows, StoredIdMode, StoredTimeMode
from tensortide.solvers.online_gcp.descent import Descent, EpochSchedule, GcpBatch
from tensortide.solvers.online_gcp.history import LossHistoryTerm, Reservoir, SquaredHistoryTerm
from tensortide.solvers.online_gcp.objective import ObjectiveTerm
from tensortide.solvers.replay_buffer import SlidingReplayBuffer
from tensortide.solvers.resizing import resize_factors
from tensortide.state import State
from tensortide.state.component_map import ComponentMap
from tensortide.state.schema.gcp import FACTOR_RATE, LARGEST_VALUE, LEVEL, NEXT_REFIT
from tensortide.state.schema.model import BATCHES, ORDER
from tensortide.state.schema.solvers import REPLAY_FIRST_STEP
from tensortide.tensor.entries import Entries

_EPOCHS, _STATIC_EPOCHS, _REFIT_EPOCHS, _PROVISIONAL_EPOCHS = 2, 25, 12, 3
# A static fit of very many rows gets fewer epochs, down to this many rows over all of them.
_STATIC_ROWS = 2**22
# Refits finish what a step leaves undone.
_AUTO = GcpSettings(epoch_steps=10)
# A static fit has far to go, and the gain of a short epoch would be lost in the sampling noise.
_STATIC_EPOCH_STEPS = 40
# The factor rate adapts: it rises after a first epoch that was kept, and else falls.
_FIRST_RATE, _RATE_RISE, _RATE_FALL, _LEAST_RATE, _MOST_RATE = 0.02, 1.1, 0.8, 1e-4, 0.1
# In time steps between two refits.
_LONGEST_GAP = 48
# How far back the replay buffer reaches.
_HALF_LIVES_HELD = 3


class OnlineGcp:
    """Leaves every column but time's with norm 1, unless `factor_penalty` sets their scale.

    As solver "auto" it uses `LossHistoryTerm`, and its refits never stop.
    """

    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state = settings, state
        self.gcp = _AUTO if settings.solver == "auto" else settings.gcp or GcpSettings()
        time = ORDER.get(state) - 1
        self._ids = [StoredIdMode(settings, state, mode) for mode in range(time)]
        self._time = StoredTimeMode(settings, state, time)
        self._reservoir, self._refits = Reservoir(settings, state), RefitSchedule(settings, state)
        self._ages = Ages(state, settings.half_life)
        self._reservoir.follow_settings(self._time, self._ages)
        if not FACTOR_RATE.exists(state):
            FACTOR_RATE.set(state, _FIRST_RATE)

    def fit(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> Progress:
        # Each of its hundreds of steps would move more bytes of rows than the entries take.
        held = entries.fetch()
        with self.state.restored_on_error():
            return self._fit(held, shape, backend)

    def retire(self, first: int) -> None:
        self._refits.forget_before(first)
        self._time.drop_before(first)

    def erase(self, mode: int, rows: np.ndarray) -> None:
        self._ids[mode].erase(rows)
        self._refits.erase(mode, rows)
        if not self._ids[mode].factor.written:
            # The past has no cells left, and would only hold the next ids to zero.
            self._reservoir.clear()
            self._refits.start_over(0, self._time.factor.table.size)

    def resize(self, rank: int) -> ComponentMap:
        """A new component has random ids and no past, until a refit finds it a pattern."""
        nonnegative = LOSSES[self.settings.loss].nonnegative
        factors = [mode.factor for mode in (*self._ids, self._time)]
        components = resize_factors(factors, rank, nonnegative)
        rng = np.random.default_rng([self.settings.seed, BATCHES.get(self.state)])
        for mode, matrix in zip(self._ids, components.matrices, strict=False):
            mode.resize(matrix, rng.random if nonnegative else rng.standard_normal)
        self._time.factor.remix(components.matrices[-1])
        self._reservoir.resize(components.matrices[-1])
        self._refits.start_over(self._reservoir.steps, self._time.factor.table.size)
        return components

    def _fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        fresh = self._time.curvatures(entries.rows[-1]) == 0
        batch = self._batch(entries, fresh, backend)
        if self._reservoir.steps:
            descent = self._fit_step(batch)
        else:
            batch.initialiser.draw_rows(batch.rng)
            epochs = _PROVISIONAL_EPOCHS if self._refits.awaits(entries) else _STATIC_EPOCHS
            descent = self._fit_all(batch, [], epochs)
        self._store(batch, descent, shape)
        if recent := self._refits.after(entries, self._reservoir.steps, shape[-1]):
            self._refit(recent, shape)
        return batch.progress(descent)

    def _batch(self, entries: Entries, fresh: np.ndarray, backend: Backend) -> GcpBatch:
        rng = np.random.default_rng([self.settings.seed, BATCHES.get(self.state)])
        *ids, steps = entries.rows
        selections = [m.select(rows, rng.random()) for m, rows in zip(self._ids, ids, strict=True)]
        selections.append(self._time.select(steps))
        modes = zip((*self._ids, self._time), selections, strict=True)
        active = ActiveRows(selections, [mode.factor.read(chosen.rows) for mode, chosen in modes])
        return GcpBatch(self.settings, entries, active, fresh, backend, rng)

    def _fit_step(self, batch: GcpBatch) -> Descent:
        """The time rows with a fresh ADAM, then the others with the moments that they had."""
        active, gcp, rate = batch.active, self.gcp, FACTOR_RATE.get(self.state)
        batch.initialiser.start_time_rows(batch.fresh, self._time.typical, LEVEL.get(self.state))
        # A new id has had only zeros so far, which for most losses is what a zero row says.
        was_zero = self.settings.missing == "zero" and not batch.initialiser.logarithmic
        self._start_new_ids(active, 0.0 if was_zero else 1.0)
        size = self._time.factor.table.size
        now, position = (
            self._ages.now(size),
            int(self._ages.positions(batch.entries.rows[-1]).max()),
        )
        memory = self._reservoir.memory_beside(position - now)
        history = self._history(batch, size, memory, max(position, now + 1))
        if was_zero and any(selection.new.any() for selection in active.selections[:-1]):
            self._start_new_ids(active, 1 / (1 + memory))
            for term in history:
                term.moved(range(active.order - 1))
        descent = batch.descent(history)
        for n, mode in enumerate(self._ids):
            descent.moments[active.spans[n]] = mode.moments(active.selections[n].rows)

        epochs = self.settings.max_iters or round(_EPOCHS * math.sqrt(len(batch.fresh)))
        schedule, time = self._schedule(epochs, gcp.epoch_steps), active.order - 1
        descent.run(range(time, time + 1), gcp.time_rate, schedule)
        new = np.concatenate([selection.new for selection in active.selections])
        rates = np.where(new, gcp.time_rate, gcp.factor_rate or rate)
        change = _RATE_RISE if descent.run(range(time), rates, schedule) else _RATE_FALL
        FACTOR_RATE.set(self.state, min(max(rate * change, _LEAST_RATE), _MOST_RATE))
        return descent

    def _fit_all(self, batch: GcpBatch, history: list[ObjectiveTerm], epochs: int) -> Descent:
        """A static fit, of all modes at once."""
        descent = batch.descent(history)
        epochs = min(epochs, max(_PROVISIONAL_EPOCHS, _STATIC_ROWS // len(batch.active.values)))
        schedule = self._schedule(epochs, max(_STATIC_EPOCH_STEPS, self.gcp.epoch_steps))
        descent.run(range(batch.active.order), self.gcp.time_rate / (2 if history else 1), schedule)
        return descent

    def _refit(self, entries: Entries, shape: tuple[int, ...]) -> None:
        steps = entries.rows[-1]
        # Its entries are bounded, and too few to repay so many round trips to workers.
        batch = self._batch(entries, np.ones(len(steps), bool), CpuBackend())
        memory = self._reservoir.memory_without(self._ages.weights(steps, shape[-1]))
        history = self._history(batch, int(steps[0]), memory, self._ages.positions(steps).min())
        epochs = _REFIT_EPOCHS if history else _STATIC_EPOCHS
        try:
            descent = self._fit_all(batch, history, epochs)
        except DivergedError:
            # The batch is not at fault, so it must not be refused.
            return
        self._store(batch, descent, shape)

    def _history(
        self, batch: GcpBatch, before: int, memory: float, position: int
    ) -> list[ObjectiveTerm]:
        """What holds the model to the steps before this one, which weigh `memory` from this
        position, and to what the batch's late steps had."""
        reservoir, rank = self._reservoir, self.settings.rank
        late = self._time.curvatures(batch.entries.rows[-1]) * ~batch.fresh
        # With missing="zero", the sampler holds late steps to the values that they had.
        late *= self.settings.missing == "unknown"
        past, window = reservoir.rows_before(before), np.zeros((rank, rank))
        terms: list[ObjectiveTerm] = []
        if len(past) and self.settings.solver == "auto":
            largest = LARGEST_VALUE.get(self.state)
            terms.append(LossHistoryTerm(self.settings, batch, past, memory, largest))
        else:
            window = reservoir.window(before, memory, position)
        if window.any() or late.any():
            terms.append(SquaredHistoryTerm(batch.active, rank, window, late))
        return terms

    def _start_new_ids(self, active: ActiveRows, share: float) -> None:
        for n, mode in enumerate(self._ids):
            active.modes[n][active.selections[n].new, : self.settings.rank] = share * mode.typical

    def _schedule(self, epochs: int, steps: int) -> EpochSchedule:
        return EpochSchedule(epochs, steps, self.gcp.max_failures, self.settings.tol or 0.0)

    def _store(self, batch: GcpBatch, descent: Descent, shape: tuple[int, ...]) -> None:
        active, fresh, rank = batch.active, batch.fresh, self.settings.rank
        time_scales = np.ones(active.values.shape[1])
        for n, mode in enumerate(self._ids):
            norms = active.column_norms(n)
            norms[(norms == 0) | (self.gcp.factor_penalty > 0)] = 1
            time_scales *= norms
            mode.write(shape[n], active.selections[n].rows, active.modes[n], 1 / norms)
            mode.store(active.selections[n], descent.moments[active.spans[n]])
            mode.typical = active.mean(n) / norms

        steps, rows, new = batch.entries.rows[-1], active.modes[-1], active.selections[-1].new
        curvatures = batch.initialiser.curvatures()[fresh]
        ages, size, newest = self._ages, shape[-1], self._ages.newest_row(shape[-1])
        self._reservoir.age(
            ages.decay(self._time.factor.table.size, size), ages.weights(steps[new], size)
        )
        self._time.write(size, steps, rows, time_scales)
        self._time.store(steps[fresh], batch.local_losses(descent)[fresh], curvatures, newest)
        positions = ages.positions(steps[fresh])
        self._reservoir.offer(
            steps[fresh], curvatures, positions, rows[fresh, :rank], new[fresh], batch.rng
        )
        self._reservoir.rescale(time_scales[:rank])
        largest = max(LARGEST_VALUE.get(self.state, 0.0), float(batch.entries.values.max()))
        LARGEST_VALUE.set(self.state, largest)
        for level in batch.initialiser.levels[fresh & (steps == newest)]:
            LEVEL.set(self.state, float(level))


class RefitSchedule:
    """When the newest time steps are fitted again, together and from their entries.

    Under "online-gcp" there is one refit, the warm start. Under "auto" they never stop, as
    only they can take components far from where the first steps put them.
    """

    def __init__(self, settings: Settings, state: State) -> None:
        self._settings, self._state, self._buffer = (
            settings,
            state,
            SlidingReplayBuffer(state, settings.dtype),
        )
        self._repeat = settings.solver == "auto"
        self._first = 4 if self._repeat else (settings.gcp or GcpSettings()).warm_start
        if not NEXT_REFIT.exists(state):
            NEXT_REFIT.set(state, self._first)

    def awaits(self, entries: Entries) -> bool:
        """Whether a first batch is too short for a static fit, so that a refit will see it."""
        due = NEXT_REFIT.get(self._state)
        return due is not None and len(entries.rows[-1]) < due and self._buffer.takes(entries)

    def after(self, entries: Entries, steps: int, size: int) -> Entries | None:
        """Note a batch that brought the time steps learnt to `steps`, and the time rows to `size`.
        Returns what to refit."""
        due, is_first = NEXT_REFIT.get(self._state), not BATCHES.get(self._state)
        if due is None:
            return None
        half_life = self._settings.half_life or math.inf
        is_due = not self.awaits(entries) if is_first else steps >= due
        self._buffer.add(entries)
        if self._settings.half_life:
            ages, rows = Ages(self._state, half_life), entries.rows[-1]
            oldest = math.floor(max(ages.now(size) - _HALF_LIVES_HELD * half_life, -(2**62)))
            # A refit weighs all its steps alike, so it must not see an old backfill.
            backfilled = rows[ages.positions(rows) < oldest].max(initial=-1)
            self._buffer.forget_before(max(ages.first_row_from(oldest), int(backfilled) + 1))
        if not is_due:
            return None
        held = None if is_first else self._buffer.entries(self._settings.merge)
        if self._repeat:
            NEXT_REFIT.set(self._state, steps + max(4, int(min(steps, _LONGEST_GAP, half_life))))
        else:
            NEXT_REFIT.set(self._state, None)
            self._buffer.forget_before(MAX_IDS_PER_MODE)
        return held

    def forget_before(self, step: int) -> None:
        self._buffer.forget_before(step)

    def erase(self, mode: int, rows: np.ndarray) -> None:
        self._buffer.erase(mode, rows)

    def start_over(self, steps: int, size: int) -> None:
        """Refit as soon as a new model would, with `steps` learnt and `size` time rows."""
        if NEXT_REFIT.get(self._state) is None:
            REPLAY_FIRST_STEP.set(self._state, size)
        NEXT_REFIT.set(self._state, steps + (1 if self._repeat else self._first))
