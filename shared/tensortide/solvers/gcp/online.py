"""OnlineGCP (Phipps, Johnson and Kolda, 2023), extended so that every mode may grow."""

import math
from typing import NamedTuple

import numpy as np

from tensortide.entries import Entries
from tensortide.errors import DivergedError
from tensortide.kernels.losses import loss_code
from tensortide.kernels.sampling import reference_losses
from tensortide.partials.interface import Backend
from tensortide.settings import GcpSettings, Settings
from tensortide.solvers.gcp.active_rows import ActiveRows, select_rows
from tensortide.solvers.gcp.descent import Descent
from tensortide.solvers.gcp.guesses import Guesses
from tensortide.solvers.gcp.objective import History, Objective
from tensortide.solvers.gcp.reservoir import Reservoir
from tensortide.solvers.gcp.sampler import Sampler
from tensortide.solvers.gcp.warm_start import WarmStart
from tensortide.solvers.interface import Progress
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State

_FIRST_EPOCHS, _WARM_EPOCHS, _EPOCHS = 40, 5, 2
_FACTOR_RATE = 0.1

LOCAL_LOSS, STIFFNESS, LEVEL = range(3)
"""The columns of the table "gcp/times", which has a row for each time step."""


class _Batch(NamedTuple):
    entries: Entries
    active: ActiveRows
    new: np.ndarray
    """Marks the active rows that have never been written."""
    fresh: np.ndarray
    """Marks the time slices that are given whole, as opposed to being corrected."""
    guesses: Guesses
    rng: np.random.Generator


class OnlineGcp:
    """Leaves every column but time's with norm 1, unless `factor_penalty` sets their scale."""

    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.gcp, self.state = settings, settings.gcp or GcpSettings(), state
        rank, order = settings.rank, state.meta["order"]
        self.factors = [LazyFactor(state, n, rank, settings.dtype) for n in range(order)]
        spatial = range(order - 1)
        self._known = [state.table(f"gcp/known/{n}", 1, np.int64) for n in spatial]
        self._moments = [state.table(f"gcp/moments/{n}", 2 * rank + 2, np.float64) for n in spatial]
        self._times = state.table("gcp/times", 3, np.float64)
        self._reservoir, self._warm_start = Reservoir(settings, state), WarmStart(settings, state)

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        static = self._warm_start.lasts
        batch = self._gather(self._warm_start.joined(entries), static)
        with np.errstate(over="ignore", invalid="ignore"):
            descent = self._fit_all(batch, backend) if static else self._fit_step(batch, backend)
        if not math.isfinite(descent.value):
            raise DivergedError(f"the batch's values overflow {self.settings.dtype}")
        if static:
            self._reservoir.clear()
            self._warm_start.keep(batch.entries)
        self._keep_times(batch, descent.totals, shape[-1])
        self._keep_factors(batch, descent.moments, shape)
        return Progress(descent.values, self._share_explained(batch, descent.totals))

    def retire(self, first: int) -> None:
        self._warm_start.end()
        self.factors[-1].drop_before(first)
        self._times.drop_before(first)

    def _gather(self, entries: Entries, static: bool) -> _Batch:
        rng = np.random.default_rng([self.settings.seed, self.state.meta["batches"]])
        selections, news = [], []
        for mode, touched in enumerate(entries.rows):
            new = _read(self.factors[mode].table.data[:, -1], touched - self._first(mode)) == 0
            if mode < len(self._known):
                known = self._known[mode].data[:, 0]
                selection = select_rows(touched, known, int(new.sum()), rng.random())
            else:
                selection = select_rows(touched, touched[:0], len(touched), 0)
            selections.append(selection)
            news += [new, np.zeros(len(selection.rows) - len(touched), bool)]
        values = [f.read(s.rows) for f, s in zip(self.factors, selections, strict=True)]
        active = ActiveRows(selections, values)
        fresh = static | (self._stiffness(entries) == 0)
        guesses = Guesses(self.settings, entries, active)
        return _Batch(entries, active, np.concatenate(news), fresh, guesses, rng)

    def _fit_all(self, batch: _Batch, backend: Backend) -> Descent:
        """A static fit, of all modes at once."""
        first = not self.state.meta["batches"]
        if first:
            batch.guesses.draw(batch.rng)
        else:
            self._follow(batch, ~batch.active.modes[-1].any(axis=1))
            self._start_new_ids(batch, 1.0)
        sizes, floors = batch.guesses.sizes()
        moments = np.zeros((len(sizes), 2, self.settings.rank + 1))
        descent = Descent(self.gcp, self._objective(batch, None, backend), moments, floors)
        epochs = max(self.settings.max_iters or 0, _FIRST_EPOCHS if first else _WARM_EPOCHS)
        descent.run(range(batch.active.order), self.gcp.time_rate * sizes, epochs, self._tolerance)
        return descent

    def _fit_step(self, batch: _Batch, backend: Backend) -> Descent:
        """The time rows with a fresh ADAM, then the others with the moments that they had."""
        active, gcp, memory = batch.active, self.gcp, self._reservoir.memory
        # An id that is new had only zeros so far, which a row of zeros predicts for most losses.
        was_zero = self.settings.missing == "zero" and not batch.guesses.logarithmic
        self._follow(batch, batch.fresh)
        if not was_zero:
            self._start_new_ids(batch, 1.0)
        window = self._reservoir.window(max(self._times.size, int(batch.entries.rows[-1][-1])))
        history = History(active, self.settings.rank, window, self._stiffness(batch.entries))
        if was_zero:
            self._start_new_ids(batch, 1 / (1 + memory))
            history.moved(range(active.order - 1))

        sizes, floors = batch.guesses.sizes()
        stored = [
            _read(t.data, s.rows) for t, s in zip(self._moments, active.selections, strict=False)
        ]
        stored.append(np.zeros((len(batch.fresh), stored[0].shape[1])))
        moments = np.concatenate(stored).reshape(len(sizes), 2, -1)
        descent = Descent(gcp, self._objective(batch, history, backend), moments, floors)

        time = active.order - 1
        epochs = self.settings.max_iters or round(_EPOCHS * math.sqrt(max(batch.fresh.sum(), 1)))
        descent.run(range(time, time + 1), gcp.time_rate * sizes, epochs, self._tolerance)
        rate = gcp.factor_rate or _FACTOR_RATE / math.sqrt(1 + memory)
        rates = np.where(batch.new, gcp.time_rate, rate) * sizes
        descent.run(range(time), rates, epochs, self._tolerance)
        return descent

    @property
    def _tolerance(self) -> float:
        return self.settings.tol or 0.0

    def _objective(self, batch: _Batch, history: History | None, backend: Backend) -> Objective:
        entries, active = batch.entries, batch.active
        sampler = Sampler(self.settings, entries, active, batch.fresh, backend, batch.rng)
        return Objective(self.gcp, active, sampler, history)

    def _follow(self, batch: _Batch, slices: np.ndarray) -> None:
        previous = self.factors[-1].fallback
        assert previous is not None
        batch.guesses.follow(slices, previous, self.state.meta["gcp/level"])

    def _start_new_ids(self, batch: _Batch, share: float) -> None:
        for mode, factor in enumerate(self.factors[:-1]):
            new = batch.new[batch.active.spans[mode]]
            assert factor.fallback is not None
            batch.active.modes[mode][new, : factor.rank] = share * factor.fallback

    def _first(self, mode: int) -> int:
        return self.factors[mode].table.first

    def _stiffness(self, entries: Entries) -> np.ndarray:
        return _read(self._times.data[:, STIFFNESS], entries.rows[-1] - self._times.first)

    def _keep_times(self, batch: _Batch, totals: np.ndarray, size: int) -> None:
        active, entries, fresh = batch.active, batch.entries, batch.fresh
        steps, rows = entries.rows[-1][fresh], active.modes[-1][fresh].astype(np.float64)
        gram = np.prod([active.gram(mode) for mode in range(active.order - 1)], axis=0)
        model_norms = ((rows @ gram) * rows).sum(axis=1)
        stiffness = totals[fresh, 1] / np.where(model_norms > 0, model_norms, np.inf)
        data_norms = np.bincount(entries.cells[:, -1], np.square(entries.values, dtype=np.float64))
        local = (totals[:, 0] / np.where(data_norms > 0, data_norms, 1))[fresh]
        self._times.grow(size)
        self._times.write(steps, np.column_stack([local, stiffness, stiffness]))
        self._reservoir.offer(steps, stiffness, rows[:, : self.settings.rank], batch.rng)
        if entries.rows[-1][-1] == size - 1 and fresh[-1]:
            self.state.meta["gcp/level"] = float(batch.guesses.levels[-1])

    def _keep_factors(self, batch: _Batch, moments: np.ndarray, shape: tuple[int, ...]) -> None:
        active, rank, time = batch.active, self.settings.rank, len(shape) - 1
        scales = np.ones((len(shape), active.values.shape[1]))
        if not self.gcp.factor_penalty:
            norms = np.sqrt([active.gram(mode).diagonal() for mode in range(time)])
            scales[:time] /= np.where(norms > 0, norms, 1)
            scales[time] /= scales[:time].prod(axis=0)
        self._reservoir.rescale(scales[time, :rank])
        unchanged = np.eye(scales.shape[1])
        for mode, factor in enumerate(self.factors):
            rows, span = active.selections[mode].rows, active.spans[mode]
            factor.advance(shape[mode], unchanged, rows, active.modes[mode], scales[mode])
            if mode == time:
                fallback = factor.read(np.array([shape[time] - 1]))[0].astype(np.float64)
            else:
                fallback = active.mean(mode) * scales[mode]
                self._moments[mode].grow(shape[mode])
                self._moments[mode].write(rows, moments[span].reshape(len(rows), -1))
                known, new = self._known[mode], rows[batch.new[span]]
                known.grow(known.size + len(new))
                known.write(np.arange(known.size - len(new), known.size), new[:, None])
            self.state.arrays[f"{factor.name}/fallback"] = fallback[:rank]

    def _share_explained(self, batch: _Batch, totals: np.ndarray) -> float:
        """Of the deviance that the best constant leaves in the fresh time slices."""
        values = batch.entries.values[batch.fresh[batch.entries.cells[:, -1]]]
        cells = batch.fresh.sum() * math.prod(float(s.size) for s in batch.active.selections[:-1])
        zeros = cells - len(values) if self.settings.missing == "zero" else 0.0
        if not len(values):
            return 0.0
        exact, null = reference_losses(loss_code(self.settings.loss), values, zeros)
        return (
            float((null - totals[batch.fresh, 0].sum()) / (null - exact)) if null > exact else 0.0
        )


def _read(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """array[rows], with zeros for rows past its end."""
    result = np.zeros((len(rows), *array.shape[1:]), array.dtype)
    held = rows < len(array)
    result[held] = array[rows[held]]
    return result
