"""Completion: only the cells given count, and how far to trust them is learnt from the data.

Every row has a Gaussian posterior. Most batches only update the rows that they touch, each from
its last posterior. Now and then a refit solves the entries in the replay buffer together.
"""

import math

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.cpu import CpuBackend
from tensortide.backends.interface import Backend
from tensortide.backends.summaries import (
    slice_counts,
    slice_totals,
)
from tensortide.core.half_life import age_weight
from tensortide.core.losses import LOSSES
from tensortide.core.settings import Settings
from tensortide.solvers.ages import Ages
from tensortide.solvers.completion.cold_start import ColdStartPrior
from tensortide.solvers.completion.estimate import UNPLACED, Estimate, ValueScale, biases
from tensortide.solvers.completion.posteriors import LEAST_WEIGHT, RowPosteriors, pasts_after_refit
from tensortide.solvers.completion.refit import Refit, place
from tensortide.solvers.completion.schedule import BufferSchedule
from tensortide.solvers.completion.sweeps import Sweeps
from tensortide.solvers.interface import Progress
from tensortide.solvers.resizing import resize_factors
from tensortide.state import State
from tensortide.state.component_map import ComponentMap
from tensortide.state.schema.model import BATCHES, ORDER
from tensortide.state.schema.solvers import VALUE_UNIT
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import entry_function

_SWEEPS = 10
_TOLERANCE = 1e-3
# Where one id has all of a batch's entries, its row and the time row explain the same thing. The id
# will be met again, so the time row then loses this share of its prior variance.
_YIELD_TO_IDS = 0.9
# A refit of the whole stream starts afresh from a model this small. Finding more components again
# takes several times the sweeps, and ends about as well.
_FEW_COMPONENTS = 8


class Completion:
    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state, self.loss = settings, state, settings.loss
        self.modes = [RowPosteriors(settings, state, n) for n in range(ORDER.get(state))]
        self.schedule = BufferSchedule(settings, state)
        self._ages = Ages(state, settings.half_life)

    def fit(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> Progress:
        # Normal equations square the condition number, which float32 cannot afford.
        entries, now = entries.astype(np.float64), self._ages.now(shape[-1])
        if LOSSES[self.loss].positive_only and not BATCHES.get(self.state):
            # These losses suit any unit, but their ε would swamp small values.
            mean = float(slice_totals(entries)[-1].sum()) / entries.nnz
            VALUE_UNIT.set(self.state, min(1.0, mean) or 1.0)
        if (unit := self.modes[-1].unit) != 1:
            entries = entries.revalued(_in_unit, unit)
        self.schedule.prepare(entries)
        cold_start, replaced = ColdStartPrior.load(self.state), self.schedule.replaced_by(entries)
        is_due = self.schedule.is_due(entries, replaced is not None, now)
        estimate = None
        if cold_start and cold_start.covers(entries, self.loss) and not is_due:
            estimate = self._update(entries, replaced, cold_start, now, backend)
        if estimate is None or cold_start is None:
            estimate, cold_start = self._refit(entries, cold_start, now, backend)
        self._publish(cold_start)
        quality = estimate.quality
        return Progress(quality.objectives, 1 - math.sqrt(quality.unexplained(cold_start.baseline)))

    def retire(self, first: int) -> None:
        self.modes[-1].drop_before(first)

    def erase(self, mode: int, rows: np.ndarray) -> None:
        cold_start, posteriors = ColdStartPrior.load(self.state), self.modes[mode]
        assert cold_start
        means = posteriors.means(rows)[:, cold_start.prior.columns]
        means = np.where(means != 0, means, cold_start.prior.mean[mode])
        posteriors.erase(rows)
        cold_start.leave_out(mode, means, posteriors.factor.written)
        self._publish(cold_start)
        self.schedule.erase(mode, rows)

    def resize(self, rank: int) -> ComponentMap:
        """The next batch brings a refit, which tries further components and learns the noise."""
        cold_start = ColdStartPrior.load(self.state)
        assert cold_start
        factors = [mode.factor for mode in self.modes]
        components = resize_factors(factors, rank, LOSSES[self.loss].nonnegative)
        for mode in self.modes:
            mode.resize(components)
        cold_start.resized(components).save(self.state)
        self.schedule.hasten(math.inf)
        return components

    def _update(
        self,
        entries: Batch,
        replaced: Entries | None,
        cold_start: ColdStartPrior,
        now: int,
        backend: Backend,
    ) -> Estimate | None:
        """None, with nothing changed, if the batch needs a refit."""
        learnt, time = cold_start.prior, len(self.modes) - 1
        stamp, drifts = (self.schedule.counters.epoch, now), [cold_start.drift] * time + [0.0]
        known = [
            mode.recall(entries.rows[n], learnt, cold_start.new_row[n], drifts[n], stamp)
            for n, mode in enumerate(self.modes)
        ]
        counts = slice_counts(entries)
        busiest = max([count.item(count.argmax()) for count in counts[:time]]) / entries.nnz
        prior = learnt.copy()
        prior.mean = cold_start.new_row
        prior.variance[time] *= 1 - _YIELD_TO_IDS * busiest

        start = Estimate(prior, [mode.rows for mode in known])
        if replaced:
            self._sweeps(replaced, now, CpuBackend()).retract(start)
        tolerance = _TOLERANCE if self.settings.tol is None else self.settings.tol
        sweeps = self._sweeps(entries, now, backend)
        estimate = sweeps.converge(start, self.settings.max_iters or _SWEEPS, tolerance)
        misfit = estimate.quality.deviance / estimate.quality.weight / prior.noise
        if self.schedule.is_poorly_fitted(entries, misfit):
            return None

        for n, rows in enumerate(estimate.rows):
            cold_start.add_new_rows(n, rows, known[n].stored, counts[n])
        cold_start.add_time_effect(estimate, entries)
        self._write(entries, estimate, [mode.pasts for mode in known], stamp, ended=[])
        self.schedule.add(entries, misfit)
        return estimate

    def _refit(
        self, batch: Batch, cold_start: ColdStartPrior | None, now: int, backend: Backend
    ) -> tuple[Estimate, ColdStartPrior]:
        settings, stamp = self.settings, (self.schedule.counters.epoch, now)
        entries = self.schedule.joined(batch)
        scale = ValueScale(entries, self.loss, settings.dtype)
        is_small = not cold_start or len(cold_start.prior.columns) <= _FEW_COMPONENTS
        if cold_start is None or (is_small and self.schedule.is_everything):
            start = biases(entries, scale, self.loss, settings.rank)
        else:
            prior = cold_start.prior
            starts = [
                mode.recall(entries.rows[n], prior, prior.mean[n], 0.0, stamp).for_refit()
                for n, mode in enumerate(self.modes)
            ]
            start = Estimate(cold_start.widened(scale), starts)
            scale.square = max(scale.square, cold_start.square)
        sweeps = self._sweeps(entries, now, backend)
        estimate = Refit(sweeps, scale, settings, BATCHES.get(self.state)).fit(start)

        ended = set(start.prior.columns) - {UNPLACED, *estimate.prior.columns}
        touched = zip(self.modes, entries.rows, strict=True)
        place(estimate, [mode.means(rows) for mode, rows in touched])
        pasts = [pasts_after_refit(rows) for rows in estimate.rows]
        positions = self._ages.positions(entries.rows[-1])
        cold_start = ColdStartPrior.from_refit(estimate, entries, scale, cold_start)
        self._write(entries, estimate, pasts, stamp, list(ended))
        self.schedule.add_refitted(batch, entries, now, int(positions.min()))
        return estimate, cold_start

    def _sweeps(self, entries: Batch, now: int, backend: Backend) -> Sweeps:
        weights = np.ones(len(entries.rows[-1]))
        if half_life := self.settings.half_life:
            ages = now - self._ages.positions(entries.rows[-1])
            weights = age_weight(ages, half_life, LEAST_WEIGHT)
        return Sweeps(entries, weights, self.loss, backend)

    def _write(
        self,
        entries: Batch,
        estimate: Estimate,
        pasts: list[np.ndarray],
        stamp: tuple[int, int],
        ended: list[int],
    ) -> None:
        """`ended` are the columns whose components were given up."""
        # All modes are checked before any is written.
        stored = [
            mode.as_stored(estimate.rows[n], pasts[n], estimate.prior, stamp)
            for n, mode in enumerate(self.modes)
        ]
        for n, mode in enumerate(self.modes):
            mode.write(entries.rows[n], *stored[n], ended)

    def _publish(self, cold_start: ColdStartPrior) -> None:
        """Store the priors, and the rows that readers use for what the model has not seen."""
        cold_start.save(self.state)
        columns = cold_start.prior.columns
        fallbacks = np.zeros((len(self.modes), self.settings.rank))
        fallbacks[:, columns] = cold_start.new_row
        for mode, fallback in zip(self.modes, fallbacks, strict=True):
            mode.set_fallback(fallback)


@entry_function
def _in_unit(entries: Entries, unit: float) -> np.ndarray:
    return entries.values / unit
