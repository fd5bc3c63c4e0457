"""Completion: only the cells given count, and how far to trust them is learnt from the data.

Every row has a Gaussian posterior. Most batches only update the rows that they touch, each from
its last posterior. Now and then a review fits the recent entries again, all together.
"""

import math
from dataclasses import replace

import numpy as np

from tensortide.entries import Entries, gather_entries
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

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        # Normal equations square the condition number, which float32 cannot afford.
        entries, now = entries._replace(values=entries.values.astype(np.float64)), shape[-1] - 1
        learn = self._review if self.recent.is_due(entries, now) else self._follow
        estimate, outlook = learn(entries, now, backend)
        self._publish(outlook, now)
        outcome = estimate.outcome
        unexplained = min(1.0, outcome.deviance / outcome.weight / outlook.baseline)
        return Progress(outcome.objectives, 1 - math.sqrt(unexplained))

    def retire(self, first: int) -> None:
        self.modes[-1].drop_before(first)

    def _follow(self, entries: Entries, now: int, backend: Backend) -> tuple[Estimate, Outlook]:
        outlook, time = Outlook.load(self.state), len(self.modes) - 1
        population = outlook.population
        pasts = [mode.read(rows, now) for mode, rows in zip(self.modes, entries.rows, strict=True)]
        counts = [np.bincount(slices) for slices in entries.cells.T]
        starts = [
            mode.beliefs(past, population, past.fading, outlook.drift if n < time else 0.0)
            for n, (mode, past) in enumerate(zip(self.modes, pasts, strict=True))
        ]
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

        kept, steps = np.ones(self.settings.rank), entries.rows[time][entries.cells[:, time]]
        for n, (mode, past, rows) in enumerate(zip(self.modes, pasts, estimate.rows, strict=True)):
            added = np.bincount(entries.cells[:, n], fading(steps, now, mode.half_life))
            mode.write(entries.rows[n], rows, past.weights + added, estimate.population, now, kept)
            if (is_new := past.weights == 0).any():
                outlook.welcome(n, rows[is_new, MEAN], counts[n][is_new])
        outcome = estimate.outcome
        self.recent.add(entries, outcome.deviance / outcome.weight / population.noise)
        return estimate, outlook

    def _review(self, batch: Entries, now: int, backend: Backend) -> tuple[Estimate, Outlook]:
        settings, (coords, values) = self.settings, self.recent.joined(batch)
        entries = gather_entries(coords, values, "latest", np.float64)
        scale, held = Scale(entries.values, self.loss, settings.dtype), len(self.recent.table.data)
        pasts = [mode.read(rows, now) for mode, rows in zip(self.modes, entries.rows, strict=True)]
        weights, shares = [], []
        for mode, past, rows, indices in zip(
            self.modes, pasts, entries.rows, coords.T, strict=True
        ):
            slices, faded = rows.searchsorted(indices), fading(coords[:, -1], now, mode.half_life)
            weights.append(past.weights + np.bincount(slices[held:], faded[held:], len(rows)))
            # The entries held are about to be counted again, so their evidence is taken out.
            older = past.weights - np.bincount(slices[:held], faded[:held], len(rows))
            shares.append(past.fading * np.maximum(older, 0) / (past.weights + 1e-300))

        if self.recent.is_everything:
            start = biases(entries, scale, self.loss, settings.rank)
        else:
            population = replace(Outlook.load(self.state).population, least=scale.least)
            parts = zip(self.modes, pasts, shares, strict=True)
            start = Estimate(population, [m.beliefs(p, population, s, 0.0) for m, p, s in parts])
        sweeps = self._sweeps(entries, now, backend)
        estimate = Review(sweeps, scale, settings, self.state.meta["batches"]).fit(start)

        kept = np.ones(settings.rank)
        kept[np.setdiff1d(start.population.columns, [UNPLACED, *estimate.population.columns])] = 0
        place(estimate, [past.means for past in pasts])
        for n, mode in enumerate(self.modes):
            mode.write(
                entries.rows[n], estimate.rows[n], weights[n], estimate.population, now, kept
            )
        self.recent.add_reviewed(batch, entries.rows[-1], now)
        return estimate, Outlook.from_review(estimate, entries, scale.deviance)

    def _sweeps(self, entries: Entries, now: int, backend: Backend) -> Sweeps:
        weights = fading(entries.rows[-1], now, self.settings.half_life)
        return Sweeps(entries, weights, self.loss, backend)

    def _publish(self, outlook: Outlook, now: int) -> None:
        """Store the outlook, and the rows that readers use for what the model has not seen."""
        outlook.save(self.state)
        columns, newest = outlook.population.columns, self.modes[-1].factor.read(np.array([now]))
        fallbacks = np.zeros((len(self.modes), self.settings.rank))
        fallbacks[:, columns] = outlook.population.mean
        fallbacks[-1, columns] = outlook.forecast(newest[0, columns])
        for mode, fallback in zip(self.modes, fallbacks, strict=True):
            self.state.arrays[f"{mode.factor.name}/fallback"] = fallback
