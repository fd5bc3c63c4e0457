"""EM for the Poisson loss on one batch, in the terms of `kernels.poisson_em`.

The model's sum over all cells is a product of column sums, so zeros cost nothing.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.backends.passes import EStep
from tensortide.backends.summaries import (
    totals_by_slice,
)
from tensortide.kernels import poisson_em
from tensortide.kernels.poisson_em import TINY
from tensortide.kernels.rows import lanes_of, new_rows, padded
from tensortide.kernels.threads import PIECE, in_pieces, spans
from tensortide.solvers.interface import Progress
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import BySlice, entry_function

# The first and the last sweep go without, as it overshoots on the way.
_OVER_RELAXATION = 0.8
# Their counts stay in cache.
_ROWS_PER_PIECE = 2048
_MOST_TIME_UPDATES, _SETTLED = 12, 3e-4
_ONE = np.ones(1)


class PastCounts(NamedTuple):
    """One mode's counts from before the batch."""

    counts: np.ndarray
    """Of the rows that the batch touches: padded, and in the model's dtype."""
    totals: np.ndarray
    masses: np.ndarray
    """The sums of their rows and of their columns."""
    rest: np.ndarray
    """The sum of all other rows, for each stored component."""
    membership: np.ndarray
    """The share of each stored component (row) that belongs to each present one (column)."""

    @classmethod
    def of(cls, counts: np.ndarray, rest: np.ndarray, membership: np.ndarray) -> Self:
        ones = np.ones((1, counts.shape[1]))
        sums = poisson_em.scale_counts(counts, _ONE, ones, lanes_of(counts))
        return cls(counts, *sums, rest, membership)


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

    def start(self, splits: list[np.ndarray]) -> None:
        """Begin from the histories plus `added`, split among the components in these proportions.

        Each mode's are padded, in the model's dtype, and have a row for each slice or one for all.
        """
        self._start(splits, self.added)

    def retract(self) -> None:
        """Begin with entries that the histories already count, by taking them out again."""
        nothing = [np.zeros(len(added)) for added in self.added]
        self._start([history.counts for history in self.histories], nothing)
        splits = []
        for mode, (counts, totals, _, rest, membership) in enumerate(self.histories):
            plan, _ = poisson_em.plan_e_step(self.masses, self._scales.copy(), self.rank, mode, 0)
            assigned = self._workspace.sums(mode, EStep(plan, 0.0, False))[:, : self.rank]
            splits.append(padded(assigned, counts.dtype))
            # How they were assigned then is not known, but the total of each row is.
            totals = totals - self.added[mode]
            # That little is rounding error, from which a spare component would grow.
            totals[totals < 1e-5 * self.added[mode]] = 0
            left = np.zeros_like(counts)
            poisson_em.gained_shares(counts, splits[-1], self.rank, left)
            left *= totals[:, None]
            self.histories[mode] = PastCounts.of(left, rest, membership)
        self.start(splits)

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

    def settle_time(self) -> None:
        """Fit the time rows to the ids as they are.

        EM is slow to empty a component whose ids overlap with an active one's. If the ids learnt
        before then, the two would grow ever more alike.
        """
        time = len(self.masses) - 1
        before = self._update(time, 0.0)
        for _ in range(_MOST_TIME_UPDATES):
            after = self._update(time, _OVER_RELAXATION)
            if np.square(np.sqrt(after) - np.sqrt(before)).sum() < _SETTLED * self._count:
                break
            before = after

    def counts(self, mode: int, slices: slice | np.ndarray = np.s_[:]) -> np.ndarray:
        """History included: float64 and padded."""
        rows, scales = self._workspace.rows(mode)[slices], np.ones((2, self.masses.shape[1]))
        counts, scales[0] = np.empty(rows.shape), self._scales[mode]
        poisson_em.counts_of(rows, scales, self._totals[mode][slices], counts, lanes_of(rows))
        return counts

    def counts_in_pieces(self, mode: int) -> Iterator[tuple[slice, np.ndarray]]:
        for piece in spans(len(self.added[mode]), _ROWS_PER_PIECE):
            yield piece, self.counts(mode, piece)

    def divided_counts(
        self, mode: int, by_row: np.ndarray | None, by_column: np.ndarray | float
    ) -> np.ndarray:
        """Padded, and in the model's dtype."""
        rows, scales = self._workspace.rows(mode), np.empty((2, self.masses.shape[1]))
        result, scales[0], scales[1] = np.empty_like(rows), self._scales[mode], 1 / by_column
        totals = self._totals[mode] if by_row is None else self._totals[mode] / by_row
        poisson_em.counts_of(rows, scales, totals, result, lanes_of(rows))
        return result

    def _start(self, splits: list[np.ndarray], added: list[np.ndarray]) -> None:
        order, width, lanes = len(splits), splits[0].shape[1], lanes_of(splits[0])
        self.rank = rank = self.histories[0].membership.shape[1]
        self.rests, self.masses = np.zeros((2, order, width))
        self._row_logs, self._totals, self._latest = np.zeros(order), [], order - 2
        for mode, history in enumerate(self.histories):
            self.rests[mode, :rank] = history.rest @ history.membership
            assigned = poisson_em.assigned_masses(added[mode], splits[mode], lanes)
            self.masses[mode] = history.masses + assigned
            self._totals.append(history.totals + self.added[mode])
        self.masses += self.rests
        self.masses[:, :rank] += poisson_em.LEAST_MASS * self._count
        self._scales = self.masses + TINY
        for mode, history in enumerate(self.histories):
            prior, rows = history.counts, new_rows(len(history.counts), width, self.entries.dtype)
            plan, _ = poisson_em.plan_e_step(self.masses, self._scales, rank, mode, mode)
            start = added[mode], splits[mode], rows, prior, lanes
            self._row_logs[mode] = poisson_em.start_counts(plan, *start)
            self._workspace.set_rows(mode, rows, prior)

    def _sweep(self, over_relaxation: float) -> None:
        time = len(self.masses) - 1
        for mode in (time, *range(time)):
            self._update(mode, over_relaxation)

    def _update(self, mode: int, over_relaxation: float) -> np.ndarray:
        """Returns the masses of the mode's touched rows."""
        is_last = mode == len(self.masses) - 2
        latest, self._latest = self._latest, mode
        plan, unit = poisson_em.plan_e_step(self.masses, self._scales, self.rank, mode, latest)
        summary = self._workspace.update(mode, EStep(plan, over_relaxation, is_last))
        if is_last:
            self.loss = float(self._count * (1 - unit) - summary[-1] - self._row_logs.sum())
        self.masses[mode] = self.rests[mode] + summary[:-2]
        self._row_logs[mode] = summary[-2]
        return summary[:-2]


@entry_function
def _totals_and_logs(entries: Entries) -> tuple[list[BySlice], float]:
    """The slices' totals, and Σ x log x."""
    return totals_by_slice(entries), sum(in_pieces(_logs, PIECE, (entries.values,)))


def _logs(values: np.ndarray) -> float:
    logs = np.log(values + np.finfo(values.dtype).tiny)
    return float(np.einsum("i,i", values, logs, dtype=np.float64))
