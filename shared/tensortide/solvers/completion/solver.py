"""Completion: only the cells given count, and how far to trust them is learnt from the data.

Every row has a Gaussian posterior. Most batches only update the rows that they touch, each from
its last posterior. Now and then a review fits the recent entries again, all together.
"""

import math
from dataclasses import replace

import numpy as np

from tensortide.entries import Entries, gather_entries
from tensortide.errors import DivergedError
from tensortide.kernels.losses import loss_code
from tensortide.partials.interface import Backend
from tensortide.settings import Settings
from tensortide.solvers.completion.estimate import MEAN, UNPLACED, Estimate
from tensortide.solvers.completion.knowledge import Knowledge, fading
from tensortide.solvers.completion.outlook import Outlook
from tensortide.solvers.completion.placement import place
from tensortide.solvers.completion.recent import Recent
from tensortide.solvers.completion.review import Review
from tensortide.solvers.completion.starts import Scale, biases
from tensortide.solvers.completion.sweeps import Sweeps
from tensortide.solvers.interface import Progress
from tensortide.state import State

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
        entries, now = entries._replace(values=entries.values.astype(np.float64)), shape[-1] - 1
        outlook = Outlook.load(self.state)
        if outlook and outlook.covers(entries, self.loss) and not self.recent.is_due(entries, now):
            estimate = self._follow(entries, outlook, now, backend)
        else:
            estimate, outlook = self._review(entries, outlook, now, backend)
        self._publish(outlook, now)
        outcome = estimate.outcome
        return Progress(outcome.objectives, 1 - math.sqrt(outcome.unexplained(outlook.baseline)))

    def retire(self, first: int) -> None:
        self.modes[-1].drop_before(first)

    def _follow(self, entries: Entries, outlook: Outlook, now: int, backend: Backend) -> Estimate:
        population, time = outlook.population, len(self.modes) - 1
        pasts = [mode.read(entries, now) for mode in self.modes]
        starts = [
            mode.beliefs(past, population, past.fading, outlook.drift if n < time else 0.0)
            for n, (mode, past) in enumerate(zip(self.modes, pasts, strict=True))
        ]
        counts = [np.bincount(slices) for slices in entries.cells.T]
        busiest = max(count.max() for count in counts[:time]) / len(entries.values)
        variance = population.variance.copy()
        variance[time] *= 1 - _YIELD_TO_IDS * busiest

        sweeps = self._sweeps(entries, now, backend)
        estimate = sweeps.begin(Estimate(replace(population, variance=variance), starts))
        tolerance = _TOLERANCE if self.settings.tol is None else self.settings.tol
        for _ in range(self.settings.max_iters or _SWEEPS):
            sweeps.sweep(estimate)
            if estimate.outcome.change < tolerance:
                break
        sweeps.end(estimate)

        weights, steps = [], entries.rows[time][entries.cells[:, time]]
        for n, (mode, past) in enumerate(zip(self.modes, pasts, strict=True)):
            weights.append(past.weights + mode.weigh(past, entries.cells[:, n], steps, now))
            if (is_new := past.weights == 0).any():
                outlook.welcome(n, estimate.rows[n][is_new, MEAN], counts[n][is_new])
        self._write(entries, estimate, weights, now, ended=[])
        outcome = estimate.outcome
        self.recent.add(entries, outcome.deviance / outcome.weight / population.noise)
        return estimate

    def _review(
        self, batch: Entries, outlook: Outlook | None, now: int, backend: Backend
    ) -> tuple[Estimate, Outlook]:
        settings, (coords, values) = self.settings, self.recent.joined(batch)
        entries = gather_entries(coords, values, "latest", np.float64)
        scale = Scale(entries.values, self.loss, settings.dtype)
        pasts = [mode.read(entries, now) for mode in self.modes]
        held, steps = len(values) - len(batch.values), coords[:, -1]
        weights, shares = [], []
        for n, (mode, past) in enumerate(zip(self.modes, pasts, strict=True)):
            slices = entries.rows[n].searchsorted(coords[:, n])
            weights.append(past.weights + mode.weigh(past, slices[held:], steps[held:], now))
            # The entries held are about to be counted again, so their evidence is taken out.
            older = past.weights - mode.weigh(past, slices[:held], steps[:held], now)
            shares.append(past.fading * np.maximum(older, 0) / (past.weights + 1e-300))

        if outlook is None or self.recent.is_everything:
            start = biases(entries, scale, self.loss, settings.rank)
        else:
            parts = zip(self.modes, pasts, shares, strict=True)
            starts = [mode.settled(past, outlook.population, share) for mode, past, share in parts]
            start = Estimate(outlook.widened(scale), starts)
            scale.square = max(scale.square, outlook.square)
        sweeps = self._sweeps(entries, now, backend)
        estimate = Review(sweeps, scale, settings, self.state.meta["batches"]).fit(start)

        ended = set(start.population.columns) - {UNPLACED, *estimate.population.columns}
        place(estimate, [past.means for past in pasts])
        self._write(entries, estimate, weights, now, list(ended))
        self.recent.add_reviewed(batch, entries, now)
        return estimate, Outlook.from_review(estimate, entries, scale)

    def _sweeps(self, entries: Entries, now: int, backend: Backend) -> Sweeps:
        weights = fading(entries.rows[-1], now, self.settings.half_life)
        return Sweeps(entries, weights, self.loss, backend)

    def _write(
        self,
        entries: Entries,
        estimate: Estimate,
        weights: list[np.ndarray],
        now: int,
        ended: list[int],
    ) -> None:
        """`ended` are the columns whose components were given up."""
        if not all(np.abs(rows[:, MEAN]).max() < self._largest for rows in estimate.rows):
            raise DivergedError(f"the batch's values overflow {self.settings.dtype}")
        step = np.eye(self.settings.rank)
        step[ended] = 0
        for n, mode in enumerate(self.modes):
            mode.write(entries.rows[n], estimate, weights[n], now, step)

    def _publish(self, outlook: Outlook, now: int) -> None:
        """Store the outlook, and the rows that readers use for what the model has not seen."""
        outlook.save(self.state)
        columns, newest = outlook.population.columns, self.modes[-1].factor.read(np.array([now]))
        fallbacks = np.zeros((len(self.modes), self.settings.rank))
        fallbacks[:, columns] = outlook.population.mean
        fallbacks[-1, columns] = outlook.forecast(newest[0, columns])
        for mode, fallback in zip(self.modes, fallbacks, strict=True):
            self.state.arrays[f"{mode.factor.name}/fallback"] = fallback
