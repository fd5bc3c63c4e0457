"""EM for the Poisson loss on one batch, in the terms of `kernels.poisson_em`.

The model's sum over all cells is a product of column sums, so zeros cost nothing.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.backends.passes import EStep
from tensortide.backends.summaries import totals_by_slice
from tensortide.kernels import poisson_em
from tensortide.kernels.poisson_em import MASSES, MODE_SCALES, RESTS, TINY
from tensortide.kernels.rows import lanes_of, new_rows
from tensortide.kernels.threads import PIECE, in_pieces, spans
from tensortide.solvers.interface import Progress
from tensortide.solvers.poisson_em.sweeps import run_sweeps
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import BySlice, entry_function

# Their counts stay in cache.
_ROWS_PER_PIECE = 2048
_NO_WEIGHTS = np.empty(0)


class PastCounts(NamedTuple):
    """The counts from before the batch."""

    bounds: np.ndarray
    """The rows that the batch touches follow each other by mode, and each mode's begin here."""
    counts: np.ndarray
    """Of those rows: padded, and in the model's dtype."""
    totals: np.ndarray
    masses: np.ndarray
    """The sums of the rows, and of each mode's columns."""
    rest: np.ndarray
    """For each mode, the sum of all other rows, for each stored component."""
    membership: np.ndarray
    """For each mode, the share of each stored component (row) in each present one (column)."""

    @classmethod
    def of(
        cls, bounds: np.ndarray, counts: np.ndarray, rest: np.ndarray, membership: np.ndarray
    ) -> Self:
        ones = np.ones((len(rest), counts.shape[1]))
        sums = poisson_em.scale_counts(counts, bounds, ones, _NO_WEIGHTS, lanes_of(counts))
        return cls(bounds, counts, *sums, rest, membership)


class Em:
    """The rows that a batch touches. Call `start` or `retract` first."""

    settles_time = False
    """Whether the next sweeps begin by fitting the time rows to ids that have been learnt."""

    def __init__(self, entries: Batch, past: PastCounts, id_cells: int, backend: Backend) -> None:
        """A time step has `id_cells` cells, over which the null model is flat."""
        self.entries, self.past = entries, past
        self.modes = [slice(*own) for own in pairwise(past.bounds.tolist())]
        """Each mode's place among the rows."""
        totals, logs = entries.add_up(_totals_and_logs)
        self.added = np.concatenate([added.values for added in totals])
        """The batch's total in each row."""
        self._count = count = float(np.add.reduce(totals[-1].values))
        self._workspace = entries.open(backend)
        self._exact_loss = count - logs
        cells = id_cells * len(entries.rows[-1])
        self.loss = self.null_loss = count * (1 + math.log(cells) - math.log(count + TINY))

    @property
    def masses(self) -> np.ndarray:
        return self._tally[MASSES]

    @property
    def rests(self) -> np.ndarray:
        return self._tally[RESTS]

    def start(self, splits: np.ndarray) -> None:
        """Begin from the past plus `added`, split among the components in these proportions.

        They are padded, in the model's dtype, and have a row for each slice or one for all.
        """
        self._start(splits, self.added)

    def retract(self) -> None:
        """Begin with entries that the past already counts, by taking them out again."""
        bounds, counts, totals, _, rest, membership = self.past
        self._start(counts, np.zeros(len(counts)))
        splits, left = _rows_like(counts), _rows_like(counts)
        for mode, own in enumerate(self.modes):
            scales = self._tally[MODE_SCALES].copy()
            plan, _ = poisson_em.plan_e_step(self.masses, scales, self.rank, mode, 0)
            splits[own] = self._workspace.sums(mode, EStep(plan, 0.0, False))[:, :-1]
        # How they were assigned then is not known, but the total of each row is.
        totals = totals - self.added
        # That little is rounding error, from which a spare component would grow.
        totals[totals < 1e-5 * self.added] = 0
        poisson_em.gained_shares(counts, splits, self.rank, left)
        left *= totals[:, None]
        self.past = PastCounts.of(bounds, left, rest, membership)
        self.start(splits)

    def converge(self, sweeps: int, tolerance: float) -> Progress:
        """Sweep until the batch's loss changes by less than `tolerance` per count.

        The fit is the share of the null model's deviance that is explained.
        """
        settings = self.settles_time, self.rank, self._count, sweeps, float(tolerance)
        losses = run_sweeps(self._workspace, self._tally, *settings).tolist()
        self.settles_time, self.loss = False, losses[-1]
        deviance = max(self.null_loss - self._exact_loss, 0.01 * self._count, TINY)
        return Progress(losses, 1 - max(self.loss - self._exact_loss, 0) / deviance)

    def counts(self, mode: int, slices: slice | np.ndarray = np.s_[:]) -> np.ndarray:
        """The past included: float64 and padded."""
        rows, totals = self._workspace.rows(mode)[slices], self._totals[self.modes[mode]][slices]
        return poisson_em.counts_of(rows, self._tally[MODE_SCALES, mode:], totals, lanes_of(rows))

    def counts_in_pieces(self, mode: int) -> Iterator[tuple[slice, np.ndarray]]:
        """With their places among the mode's rows."""
        for piece in spans(len(self.entries.rows[mode]), _ROWS_PER_PIECE):
            yield piece, self.counts(mode, piece)

    def factor_rows(self, weights: np.ndarray) -> np.ndarray:
        """All rows as they are stored, given the weights of the time steps."""
        for mode in range(len(self.modes)):
            # A workspace that computes elsewhere brings them up to date in place.
            self._workspace.rows(mode)
        rows, bounds = self._rows, self.past.bounds
        return poisson_em.factor_rows(
            rows, bounds, self._tally, self._totals, weights, lanes_of(rows)
        )

    def _start(self, splits: np.ndarray, added: np.ndarray) -> None:
        bounds, prior, totals, masses, rest, membership = self.past
        self.rank, self._totals = membership.shape[2], totals + self.added
        self._rows = rows = _rows_like(prior)
        self._tally = poisson_em.start_counts(
            bounds,
            prior,
            masses,
            rest,
            membership,
            added,
            splits,
            self._count,
            rows,
            lanes_of(rows),
        )
        for mode, own in enumerate(self.modes):
            self._workspace.set_rows(mode, rows[own], prior[own])


def _rows_like(counts: np.ndarray) -> np.ndarray:
    return new_rows(len(counts), counts.shape[1], counts.dtype)


@entry_function
def _totals_and_logs(entries: Entries) -> tuple[list[BySlice], float]:
    """The slices' totals, and Σ x log x."""
    return totals_by_slice(entries), sum(in_pieces(poisson_em.exact_logs, PIECE, (entries.values,)))
