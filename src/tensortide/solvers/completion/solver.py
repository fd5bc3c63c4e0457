"""Completion: only the cells given count, and how far to trust them is learnt from the data.

Every row has a Gaussian posterior. Most batches only update the rows that they touch, each from
its last posterior. Now and then a review fits the recent entries again, all together.
"""

import math
from dataclasses import replace

import numpy as np

from tensortide.backends.cpu import CpuBackend
from tensortide.backends.interface import Backend
from tensortide.core.settings import Settings
from tensortide.errors import DivergedError
from tensortide.kernels.losses import loss_code
from tensortide.solvers.completion.estimate import (
    CENTRE,
    MEAN,
    ROOT,
    UNPLACED,
    Estimate,
    Population,
)
from tensortide.solvers.completion.knowledge import UNIT, Knowledge, Past, fading
from tensortide.solvers.completion.outlook import Outlook
from tensortide.solvers.completion.placement import place
from tensortide.solvers.completion.recent import Recent
from tensortide.solvers.completion.review import Review
from tensortide.solvers.completion.starts import Scale, biases
from tensortide.solvers.completion.sweeps import Sweeps
from tensortide.solvers.interface import Progress
from tensortide.state import State
from tensortide.tensor.entries import Entries, gather_entries

_SWEEPS = 10
_TOLERANCE = 1e-3
# Where one id has all of a batch's entries, its row and the time row explain the same thing. The id
# will be met again, so the time row then loses this share of its prior variance.
_YIELD_TO_IDS = 0.9


class Completion:
    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state, self.loss = settings, state, loss_code(settings.loss)
        self.modes = [Knowledge(settings, state, n) for n in range(state.meta["order"])]
        self.recent = Recent(settings, state)
        self._largest = float(np.finfo(settings.dtype).max)

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        # Normal equations square the condition number, which float32 cannot afford.
        values, now = entries.values.astype(np.float64), shape[-1] - 1
        if self.settings.loss in ("gamma", "beta") and not self.state.meta["batches"]:
            # These losses suit any unit, but their ε would swamp small values.
            self.state.meta[UNIT] = min(1.0, float(values.mean())) or 1.0
        entries = entries._replace(values=values / self.modes[-1].unit)
        outlook, replaced = Outlook.load(self.state), self.recent.replaced_by(entries)
        is_due = self.recent.is_due(entries, replaced is not None, now)
        estimate = None
        if outlook and outlook.covers(entries, self.loss) and not is_due:
            estimate = self._follow(entries, replaced, outlook, now, backend)
        if estimate is None or outlook is None:
            estimate, outlook = self._review(entries, outlook, now, backend)
        self._publish(outlook, now)
        outcome = estimate.outcome
        return Progress(outcome.objectives, 1 - math.sqrt(outcome.unexplained(outlook.baseline)))

    def retire(self, first: int) -> None:
        self.modes[-1].drop_before(first)

    def _follow(
        self,
        entries: Entries,
        replaced: Entries | None,
        outlook: Outlook,
        now: int,
        backend: Backend,
    ) -> Estimate | None:
        """None, with nothing changed, if the batch needs a review."""
        population, time = replace(outlook.population, mean=outlook.newcomer), len(self.modes) - 1
        pasts = self._read(entries, outlook.population, now)
        starts = [
            mode.for_batch(past, population, outlook.drift if n < time else 0.0)
            for n, (mode, past) in enumerate(zip(self.modes, pasts, strict=True))
        ]
        counts = [np.bincount(slices) for slices in entries.cells.T]
        busiest = max(count.max() for count in counts[:time]) / len(entries.values)
        variance = population.variance.copy()
        variance[time] *= 1 - _YIELD_TO_IDS * busiest

        start = Estimate(replace(population, variance=variance), starts)
        if replaced:
            self._sweeps(replaced, now, CpuBackend()).retract(start)
        sweeps = self._sweeps(entries, now, backend)
        estimate = sweeps.begin(start)
        tolerance = _TOLERANCE if self.settings.tol is None else self.settings.tol
        for _ in range(self.settings.max_iters or _SWEEPS):
            sweeps.sweep(estimate)
            if estimate.outcome.change < tolerance:
                break
        sweeps.end(estimate)
        surprise = estimate.outcome.deviance / estimate.outcome.weight / population.noise
        if self.recent.is_startled(entries, surprise):
            return None

        earlier = []
        for n, (past, rows) in enumerate(zip(pasts, estimate.rows, strict=True)):
            # Earlier evidence fades and drifts away as the rest does.
            left = rows[:, ROOT] / (past.roots + 1e-150)
            earlier.append((past.earlier_centres, past.earlier_roots * np.minimum(left, 1)))
            if past.is_new.any():
                outlook.welcome(n, rows[past.is_new, MEAN], counts[n][past.is_new])
        self._write(entries, estimate, earlier, now, ended=[])
        self.recent.add(entries, surprise)
        return estimate

    def _review(
        self, batch: Entries, outlook: Outlook | None, now: int, backend: Backend
    ) -> tuple[Estimate, Outlook]:
        settings = self.settings
        entries = gather_entries(*self.recent.joined(batch), "latest", np.float64)
        scale = Scale(entries.values, self.loss, settings.dtype)
        if outlook is None or self.recent.is_everything:
            start = biases(entries, scale, self.loss, settings.rank)
        else:
            pasts = zip(self.modes, self._read(entries, outlook.population, now), strict=True)
            starts = [mode.for_review(past, outlook.population) for mode, past in pasts]
            start = Estimate(outlook.widened(scale), starts)
            scale.square = max(scale.square, outlook.square)
        sweeps = self._sweeps(entries, now, backend)
        estimate = Review(sweeps, scale, settings, self.state.meta["batches"]).fit(start)

        ended = set(start.population.columns) - {UNPLACED, *estimate.population.columns}
        touched = zip(self.modes, entries.rows, strict=True)
        place(estimate, [mode.means(rows) for mode, rows in touched])
        earlier = [(rows[:, CENTRE], rows[:, ROOT]) for rows in estimate.rows]
        self._write(entries, estimate, earlier, now, list(ended))
        self.recent.add_reviewed(batch, entries, now)
        return estimate, Outlook.from_review(estimate, entries, scale)

    def _read(self, entries: Entries, population: Population, now: int) -> list[Past]:
        return [mode.read(entries, population, self.recent.epoch, now) for mode in self.modes]

    def _sweeps(self, entries: Entries, now: int, backend: Backend) -> Sweeps:
        weights = fading(entries.rows[-1], now, self.settings.half_life)
        return Sweeps(entries, weights, self.loss, backend)

    def _write(
        self,
        entries: Entries,
        estimate: Estimate,
        earlier: list[tuple[np.ndarray, np.ndarray]],
        now: int,
        ended: list[int],
    ) -> None:
        """`ended` are the columns whose components were given up."""
        if not all(np.abs(rows[:, MEAN]).max() < self._largest for rows in estimate.rows):
            raise DivergedError(f"the batch's values overflow {self.settings.dtype}")
        stamp, step = (self.recent.epoch, now), np.eye(self.settings.rank)
        step[ended] = 0
        for n, mode in enumerate(self.modes):
            mode.write(
                entries.rows[n], estimate.rows[n], earlier[n], estimate.population, stamp, step
            )

    def _publish(self, outlook: Outlook, now: int) -> None:
        """Store the outlook, and the rows that readers use for what the model has not seen."""
        outlook.save(self.state)
        columns, newest = outlook.population.columns, self.modes[-1].means(np.array([now]))
        fallbacks = np.zeros((len(self.modes), self.settings.rank))
        fallbacks[:, columns] = outlook.newcomer
        fallbacks[-1, columns] = outlook.forecast(newest[0, columns])
        for mode, fallback in zip(self.modes, fallbacks, strict=True):
            self.state.arrays[f"{mode.factor.name}/fallback"] = fallback * mode.unit
