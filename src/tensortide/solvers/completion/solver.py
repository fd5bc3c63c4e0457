"""Completion: only the cells given count, and how far to trust them is learnt from the data.

Every row has a Gaussian posterior. Most batches only update the rows that they touch, each from
its last posterior. Now and then a refit solves the entries in the replay buffer together.
"""

import math
from dataclasses import replace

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
from tensortide.errors import DivergedError
from tensortide.solvers.ages import Ages
from tensortide.solvers.completion.cold_start import ColdStartPrior
from tensortide.solvers.completion.estimate import (
    CENTRE,
    MEAN,
    ROOT,
    UNPLACED,
    Estimate,
    HierarchicalPrior,
    ValueScale,
    biases,
)
from tensortide.solvers.completion.posteriors import LEAST_WEIGHT, RowPosteriors, StoredPosteriors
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


class Completion:
    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state, self.loss = settings, state, settings.loss
        self.modes = [RowPosteriors(settings, state, n) for n in range(ORDER.get(state))]
        self.schedule = BufferSchedule(settings, state)
        self._ages = Ages(state, settings.half_life)
        self._largest = float(np.finfo(settings.dtype).max)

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
        prior, time = replace(cold_start.prior, mean=cold_start.new_row), len(self.modes) - 1
        posteriors = self._read(entries, cold_start.prior, now)
        starts = [
            mode.for_batch(known, prior, cold_start.drift if n < time else 0.0)
            for n, (mode, known) in enumerate(zip(self.modes, posteriors, strict=True))
        ]
        counts = slice_counts(entries)
        busiest = max(count.max() for count in counts[:time]) / entries.nnz
        variance = prior.variance.copy()
        variance[time] *= 1 - _YIELD_TO_IDS * busiest

        start = Estimate(replace(prior, variance=variance), starts)
        if replaced:
            self._sweeps(replaced, now, CpuBackend()).retract(start)
        sweeps = self._sweeps(entries, now, backend)
        estimate = sweeps.begin(start)
        tolerance = _TOLERANCE if self.settings.tol is None else self.settings.tol
        for _ in range(self.settings.max_iters or _SWEEPS):
            sweeps.sweep(estimate)
            if estimate.quality.change < tolerance:
                break
        sweeps.end(estimate)
        misfit = estimate.quality.deviance / estimate.quality.weight / prior.noise
        if self.schedule.is_poorly_fitted(entries, misfit):
            return None

        earlier = []
        for n, (known, rows) in enumerate(zip(posteriors, estimate.rows, strict=True)):
            # Earlier evidence decays and drifts away as the rest does.
            left = rows[:, ROOT] / (known.roots + 1e-150)
            earlier.append((known.earlier_centres, known.earlier_roots * np.minimum(left, 1)))
            if known.is_new.any():
                cold_start.add_new_rows(n, rows[known.is_new, MEAN], counts[n][known.is_new])
        self._write(entries, estimate, earlier, now, ended=[])
        self.schedule.add(entries, misfit)
        return estimate

    def _refit(
        self, batch: Batch, cold_start: ColdStartPrior | None, now: int, backend: Backend
    ) -> tuple[Estimate, ColdStartPrior]:
        settings = self.settings
        entries = self.schedule.joined(batch)
        scale = ValueScale(entries, self.loss, settings.dtype)
        if cold_start is None or self.schedule.is_everything:
            start = biases(entries, scale, self.loss, settings.rank)
        else:
            posteriors = zip(self.modes, self._read(entries, cold_start.prior, now), strict=True)
            starts = [mode.for_refit(known, cold_start.prior) for mode, known in posteriors]
            start = Estimate(cold_start.widened(scale), starts)
            scale.square = max(scale.square, cold_start.square)
        sweeps = self._sweeps(entries, now, backend)
        estimate = Refit(sweeps, scale, settings, BATCHES.get(self.state)).fit(start)

        ended = set(start.prior.columns) - {UNPLACED, *estimate.prior.columns}
        touched = zip(self.modes, entries.rows, strict=True)
        place(estimate, [mode.means(rows) for mode, rows in touched])
        earlier = [(rows[:, CENTRE], rows[:, ROOT]) for rows in estimate.rows]
        positions = self._ages.positions(entries.rows[-1])
        cold_start = ColdStartPrior.from_refit(estimate, entries, scale)
        self._write(entries, estimate, earlier, now, list(ended))
        self.schedule.add_refitted(batch, entries, now, int(positions.min()))
        return estimate, cold_start

    def _read(self, entries: Batch, prior: HierarchicalPrior, now: int) -> list[StoredPosteriors]:
        epoch = self.schedule.counters.epoch
        return [mode.read(entries, prior, epoch, now) for mode in self.modes]

    def _sweeps(self, entries: Batch, now: int, backend: Backend) -> Sweeps:
        ages = now - self._ages.positions(entries.rows[-1])
        weights = age_weight(ages, self.settings.half_life, LEAST_WEIGHT)
        return Sweeps(entries, weights, self.loss, backend)

    def _write(
        self,
        entries: Batch,
        estimate: Estimate,
        earlier: list[tuple[np.ndarray, np.ndarray]],
        now: int,
        ended: list[int],
    ) -> None:
        """`ended` are the columns whose components were given up."""
        if not all(np.abs(rows[:, MEAN]).max() < self._largest for rows in estimate.rows):
            raise DivergedError(f"the batch's values overflow {self.settings.dtype}")
        stamp, step = (self.schedule.counters.epoch, now), np.eye(self.settings.rank)
        step[ended] = 0
        for n, mode in enumerate(self.modes):
            mode.write(entries.rows[n], estimate.rows[n], earlier[n], estimate.prior, stamp, step)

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
