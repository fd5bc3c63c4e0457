"""What is known of each row of one mode, between batches.

An epoch lasts as long as its entries are held. A review counts those again, so it must start from
what was known before them. A row takes that snapshot when it is first touched in an epoch.
"""

import math
from typing import NamedTuple

import numpy as np

from tensortide.core.settings import Settings
from tensortide.solvers.completion.estimate import CENTRE, MEAN, PULL, ROOT, VARIANCE, Population
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State
from tensortide.tensor.entries import Entries

_EPOCH, _STEP, _COLUMNS = range(3)
"""Beside its factor row, a row has the epoch (from 1) and the time step of its last batch, and then
the roots, the earlier centres and the earlier roots of `Past`."""

UNIT = "completion/unit"
"""Values are counted in this unit. Only the time factor, which readers use, has theirs."""

_LEAST_WEIGHT = 1e-9
_MOST_UNDONE = 4


def fading(steps: np.ndarray, now: int, half_life: float | None) -> np.ndarray:
    """The weight that entries from these time steps have now."""
    weights = np.exp2(np.minimum(steps - now, 0) / (half_life or math.inf))
    return np.maximum(weights, _LEAST_WEIGHT)


class Past(NamedTuple):
    """Some rows as the model holds them, for the components in use. Others are the mean row."""

    means: np.ndarray
    roots: np.ndarray
    """The square root of the precision that entries gave."""
    earlier_centres: np.ndarray
    earlier_roots: np.ndarray
    """What entries before this epoch told, in the terms of `kernels.posteriors`."""
    fading: np.ndarray
    """The share of each row's evidence that is left, as a column."""
    is_new: np.ndarray


class Knowledge:
    def __init__(self, settings: Settings, state: State, mode: int) -> None:
        self.mode, self.rank = mode, settings.rank
        self.is_time = mode == state.meta["order"] - 1
        # What is known of a time step does not fade.
        self.half_life = None if self.is_time else settings.half_life
        self.factor = LazyFactor(state, mode, settings.rank, settings.dtype)
        self.table = state.table(f"completion/{mode}", _COLUMNS + 3 * self.rank, settings.dtype)

    @property
    def unit(self) -> float:
        return float(self.factor.state.meta.get(UNIT, 1)) if self.is_time else 1.0

    def means(self, rows: np.ndarray) -> np.ndarray:
        return self.factor.read(rows)[:, : self.rank].astype(np.float64) / self.unit

    def read(self, entries: Entries, population: Population, epoch: int, now: int) -> Past:
        rows, columns = entries.rows[self.mode], population.columns
        stored = self.table.read_or_zeros(rows)
        parts = stored[:, _COLUMNS:].reshape(len(rows), 3, self.rank)[:, :, columns]
        roots, earlier_centres, earlier_roots = parts.astype(np.float64).swapaxes(0, 1)
        means = self.means(rows)[:, columns]
        # A column is zeroed when it passes to a new component, which voids its evidence.
        roots *= means != 0
        mean, shrinkage = population.mean[self.mode], population.shrinkage[self.mode]
        means = np.where(means != 0, means, mean)
        if (stale := stored[:, _EPOCH] < epoch).any():
            # A review learns the shrinkage anew, so the snapshot is of rows without it.
            undone = shrinkage / np.maximum(np.square(roots[stale]), shrinkage / _MOST_UNDONE)
            earlier_centres[stale] = means[stale] + undone * (means[stale] - mean)
            earlier_roots[stale] = roots[stale]
        left = fading(stored[:, _STEP, None].astype(np.float64), now, self.half_life)
        return Past(means, roots, earlier_centres, earlier_roots, left, stored[:, _EPOCH] == 0)

    def for_batch(self, past: Past, population: Population, drift: float) -> np.ndarray:
        """Rows of an estimate, each with its last posterior as its prior.

        Each may have moved by `drift` times the population's variance.
        """
        mean, shrinkage = population.mean[self.mode], population.shrinkage[self.mode]
        precision = np.square(past.roots) * past.fading + shrinkage
        precision = np.maximum(precision / (1 + drift / shrinkage * precision), shrinkage)
        rows = np.empty((len(precision), PULL + 1, len(mean)))
        rows[:, MEAN] = rows[:, CENTRE] = np.where(past.is_new[:, None], mean, past.means)
        rows[:, VARIANCE] = population.noise / precision
        rows[:, ROOT] = np.sqrt(precision - shrinkage)
        # The pull cancels the shrinkage, which the last posterior has had already.
        rows[:, PULL] = past.fading * shrinkage * (rows[:, MEAN] - mean)
        return rows

    def for_review(self, past: Past, population: Population) -> np.ndarray:
        """Rows of an estimate, each with what entries before this epoch told as its prior."""
        rows = self.for_batch(past, population, 0.0)
        rows[:, ROOT] = past.earlier_roots * np.sqrt(past.fading)
        rows[:, CENTRE], rows[:, PULL] = past.earlier_centres, 0
        return rows

    def write(
        self,
        rows: np.ndarray,
        parts: np.ndarray,
        earlier: tuple[np.ndarray, np.ndarray],
        population: Population,
        stamp: tuple[int, int],
        step: np.ndarray,
    ) -> None:
        """Store an estimate's rows, with their earlier centres and roots, and with the epoch and
        time step as their stamp. All other rows are multiplied by `step`."""
        evidence = population.noise / parts[:, VARIANCE] - population.shrinkage[self.mode]
        stored = np.zeros((len(rows), self.table.data.shape[1]), self.table.data.dtype)
        stored[:, :_COLUMNS] = stamp
        for number, part in enumerate([np.sqrt(np.maximum(evidence, 0)), *earlier]):
            stored[:, _COLUMNS + number * self.rank + population.columns] = part
        means = np.zeros((len(rows), self.factor.width), stored.dtype)
        means[:, population.columns] = parts[:, MEAN] * self.unit
        held = slice(rows.searchsorted(self.table.first), None)
        self.table.grow(int(rows[-1]) + 1)
        self.table.write(rows[held], stored[held])
        self.factor.advance(self.table.size, step, rows[held], means[held], np.ones(self.rank))

    def drop_before(self, first: int) -> None:
        self.factor.drop_before(first)
        self.table.drop_before(first)
