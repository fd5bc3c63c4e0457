"""EM for the Poisson loss on one batch, in the terms of `kernels.poisson_em`.

The model's sum over all cells is a product of column sums, so zeros cost nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.backends.passes import EStep
from tensortide.backends.summaries import (
    totals_by_slice,
)
from tensortide.kernels import poisson_em
from tensortide.kernels.poisson_em import TINY
from tensortide.kernels.rows import lanes_of, new_rows, padded, padded_width
from tensortide.solvers.interface import Progress
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import BySlice, entry_function

# The first and the last sweep go without, as it overshoots on the way.
_OVER_RELAXATION = 0.8


class PastCounts(NamedTuple):
    """One mode's counts from before the batch."""

    counts: np.ndarray
    """Of the rows that the batch touches."""
    rest: np.ndarray
    """The sum of all other rows, for each stored component."""
    membership: np.ndarray
    """The share of each stored component (row) that belongs to each present one (column)."""


class Em:
    """The rows that a batch touches. Call `start` or `retract` first."""

    def __init__(
        self, entries: Batch, histories: list[PastCounts], id_cells: int, backend: Backend
    ) -> None:
        """A time step has `id_cells` cells, over which the null model is flat."""
        self.entries, self.histories = entries, histories
        totals, logs = entries.add_up(_totals_and_logs)
        self.added = [added.values for added in totals]
        """The batch's total in each slice of each mode."""
        self._count = count = float(self.added[-1].sum())
        self._workspace = entries.open(backend)
        self._exact_loss = count - logs
        cells = id_cells * len(entries.rows[-1])
        self.loss = self.null_loss = count * (1 + math.log(cells) - math.log(count + TINY))

    def start(self, assigned: list[np.ndarray]) -> None:
        """Begin from the histories plus these shares (slices, rank) of each mode's `added`."""
        dtype, order = self.entries.dtype, len(assigned)
        self.rank = rank = assigned[0].shape[1]
        width = padded_width(rank, dtype)
        self.rests, self.masses = np.zeros((2, order, width))
        self._row_logs, self._totals = np.zeros(order), []
        for mode, (counts, rest, membership) in enumerate(self.histories):
            self.rests[mode, :rank] = rest @ membership
            self.masses[mode, :rank] = (counts + assigned[mode]).sum(axis=0)
            self._totals.append(counts.sum(axis=1) + self.added[mode])
        self.masses += self.rests
        self.masses[:, :rank] += poisson_em.LEAST_MASS * self._count
        self._scales = self.masses + TINY
        for mode, history in enumerate(self.histories):
            prior = padded(history.counts, dtype)
            rows, sums = new_rows(len(prior), width, dtype), np.zeros((len(prior), width + 1))
            sums[:, :rank] = assigned[mode]
            plan, _ = poisson_em.plan_e_step(self.masses, self._scales, self.rank, mode, mode)
            summary = EStep(plan, 0.0, False).finish(np.arange(len(rows)), sums, rows, prior)
            self._row_logs[mode] = summary[-2]
            self._workspace.set_rows(mode, rows, prior)

    def retract(self) -> None:
        """Begin with entries that the histories already count, by taking them out again."""
        self.start([np.zeros_like(history.counts) for history in self.histories])
        assigned = []
        for mode, history in enumerate(self.histories):
            plan, _ = poisson_em.plan_e_step(self.masses, self._scales.copy(), self.rank, mode, 0)
            assigned.append(self._workspace.sums(mode, EStep(plan, 0.0, False))[:, : self.rank])
            # How they were assigned then is not known, but the total of each row is.
            totals = history.counts.sum(axis=1) - self.added[mode]
            # That little is rounding error, from which a spare component would grow.
            totals[totals < 1e-5 * self.added[mode]] = 0
            self.histories[mode] = history._replace(
                counts=with_totals(history.counts - assigned[mode], totals)
            )
        self.start(assigned)

    def converge(self, sweeps: int, tolerance: float) -> Progress:
        """Sweep until the batch's loss changes by less than `tolerance` per count.

        The fit is the share of the null model's deviance that is explained.
        """
        losses: list[float] = []
        for sweep in range(sweeps):
            self._sweep(_OVER_RELAXATION if 0 < sweep < sweeps - 1 else 0.0)
            losses.append(self.loss)
            if sweep and abs(losses[-2] - losses[-1]) < tolerance * self._count:
                break
        deviance = max(self.null_loss - self._exact_loss, 0.01 * self._count, TINY)
        return Progress(losses, 1 - max(self.loss - self._exact_loss, 0) / deviance)

    def counts(self, mode: int) -> np.ndarray:
        """Of the touched rows, history included: float64 and padded."""
        rows, scales = self._workspace.rows(mode), self._scales[mode, None]
        return poisson_em.counts_of(rows, scales, self._totals[mode], lanes_of(rows))

    def _sweep(self, over_relaxation: float) -> None:
        time = len(self.masses) - 1
        latest = time - 1
        for mode in (time, *range(time)):
            plan, unit = poisson_em.plan_e_step(self.masses, self._scales, self.rank, mode, latest)
            summary = self._workspace.update(mode, EStep(plan, over_relaxation, mode == time - 1))
            if mode == time - 1:
                self.loss = float(self._count * (1 - unit) - summary[-1] - self._row_logs.sum())
            self.masses[mode] = self.rests[mode] + summary[:-2]
            self._row_logs[mode], latest = summary[-2], mode


@entry_function
def _totals_and_logs(entries: Entries) -> tuple[list[BySlice], float]:
    """The slices' totals, and Σ x log x."""
    logs = np.log(entries.values + np.finfo(entries.dtype).tiny)
    return totals_by_slice(entries), float(np.einsum("i,i", entries.values, logs, dtype=np.float64))


def with_totals(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The positive part of the counts, with each row scaled to its total."""
    positive = np.maximum(counts, TINY)
    positive *= (totals / positive.sum(axis=1))[:, None]
    return positive
