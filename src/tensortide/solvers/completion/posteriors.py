"""The stored posterior of each row of one mode.

An epoch lasts until the replay buffer is emptied. A refit counts the buffer's entries again, so it
starts from what was known before them: a snapshot that a row takes when first touched in an epoch.
"""

from typing import NamedTuple

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.core.half_life import age_weight
from tensortide.core.settings import Settings
from tensortide.solvers.completion.estimate import (
    CENTRE,
    MEAN,
    PULL,
    ROOT,
    VARIANCE,
    HierarchicalPrior,
)
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State, Table
from tensortide.state.component_map import ComponentMap
from tensortide.state.mode_parts import clear_rows
from tensortide.state.schema.model import FALLBACK, ORDER
from tensortide.state.schema.solvers import ROW_POSTERIORS, VALUE_UNIT

_EPOCH, _STEP, _COLUMNS = range(3)
"""The columns of `ROW_POSTERIORS`."""

LEAST_WEIGHT = 1e-9
_MOST_UNDONE = 4


class StoredPosteriors(NamedTuple):
    """Some rows as the model holds them, for the components in use. Others are the mean row."""

    means: np.ndarray
    roots: np.ndarray
    """The square root of the precision that entries gave."""
    earlier_centres: np.ndarray
    earlier_roots: np.ndarray
    """What entries before this epoch told, in the terms of `kernels.posteriors`."""
    decay: np.ndarray
    """The share of each row's evidence that is left, as a column."""
    is_new: np.ndarray


class RowPosteriors:
    def __init__(self, settings: Settings, state: State, mode: int) -> None:
        self.mode, self.rank = mode, settings.rank
        self.is_time = mode == ORDER.get(state) - 1
        # What is known of a time step does not decay.
        self.half_life = None if self.is_time else settings.half_life
        self.factor = LazyFactor(state, mode, settings.rank, settings.dtype)
        self.table = ROW_POSTERIORS.at(mode=mode).open(
            state, _COLUMNS + 3 * self.rank, settings.dtype
        )
        self._fallback = FALLBACK.at(mode=mode)

    @property
    def unit(self) -> float:
        return VALUE_UNIT.get(self.factor.state, 1.0) if self.is_time else 1.0

    def means(self, rows: np.ndarray) -> np.ndarray:
        return self.factor.read(rows)[:, : self.rank].astype(np.float64) / self.unit

    def read(
        self, entries: Batch, prior: HierarchicalPrior, epoch: int, now: int
    ) -> StoredPosteriors:
        rows, columns = entries.rows[self.mode], prior.columns
        stored = self.table.read_or_zeros(rows)
        parts = stored[:, _COLUMNS:].reshape(len(rows), 3, self.rank)[:, :, columns]
        roots, earlier_centres, earlier_roots = parts.astype(np.float64).swapaxes(0, 1)
        means = self.means(rows)[:, columns]
        # A column is zeroed when it passes to a new component, which voids its evidence.
        roots *= means != 0
        mean, shrinkage = prior.mean[self.mode], prior.shrinkage[self.mode]
        means = np.where(means != 0, means, mean)
        if (stale := stored[:, _EPOCH] < epoch).any():
            # A refit learns the shrinkage anew, so the snapshot is of rows without it.
            undone = shrinkage / np.maximum(np.square(roots[stale]), shrinkage / _MOST_UNDONE)
            earlier_centres[stale] = means[stale] + undone * (means[stale] - mean)
            earlier_roots[stale] = roots[stale]
        ages = np.maximum(now - stored[:, _STEP, None].astype(np.float64), 0)
        left = age_weight(ages, self.half_life, LEAST_WEIGHT)
        return StoredPosteriors(
            means, roots, earlier_centres, earlier_roots, left, stored[:, _EPOCH] == 0
        )

    def for_batch(
        self, known: StoredPosteriors, prior: HierarchicalPrior, drift: float
    ) -> np.ndarray:
        """Rows of an estimate, each with its last posterior as its prior.

        Each may have moved by `drift` times the prior's variance.
        """
        mean, shrinkage = prior.mean[self.mode], prior.shrinkage[self.mode]
        precision = np.square(known.roots) * known.decay + shrinkage
        precision = np.maximum(precision / (1 + drift / shrinkage * precision), shrinkage)
        rows = np.empty((len(precision), PULL + 1, len(mean)))
        rows[:, MEAN] = rows[:, CENTRE] = np.where(known.is_new[:, None], mean, known.means)
        rows[:, VARIANCE] = prior.noise / precision
        rows[:, ROOT] = np.sqrt(precision - shrinkage)
        # The pull cancels the shrinkage, which the last posterior has had already.
        rows[:, PULL] = known.decay * shrinkage * (rows[:, MEAN] - mean)
        return rows

    def for_refit(self, known: StoredPosteriors, prior: HierarchicalPrior) -> np.ndarray:
        """Rows of an estimate, each with what entries before this epoch told as its prior."""
        rows = self.for_batch(known, prior, 0.0)
        rows[:, ROOT] = known.earlier_roots * np.sqrt(known.decay)
        rows[:, CENTRE], rows[:, PULL] = known.earlier_centres, 0
        return rows

    def write(
        self,
        rows: np.ndarray,
        parts: np.ndarray,
        earlier: tuple[np.ndarray, np.ndarray],
        prior: HierarchicalPrior,
        stamp: tuple[int, int],
        step: np.ndarray,
    ) -> None:
        """Store an estimate's rows, with their earlier centres and roots, and with the epoch and
        time step as their stamp. All other rows are multiplied by `step`."""
        evidence = prior.noise / parts[:, VARIANCE] - prior.shrinkage[self.mode]
        stored = np.zeros((len(rows), self.table.data.shape[1]), self.table.data.dtype)
        stored[:, :_COLUMNS] = stamp
        for number, part in enumerate([np.sqrt(np.maximum(evidence, 0)), *earlier]):
            stored[:, _COLUMNS + number * self.rank + prior.columns] = part
        means = np.zeros((len(rows), self.factor.width), stored.dtype)
        means[:, prior.columns] = parts[:, MEAN] * self.unit
        held = slice(rows.searchsorted(self.table.first), None)
        self.table.grow(int(rows[-1]) + 1)
        self.table.write(rows[held], stored[held])
        self.factor.advance(self.table.size, step, rows[held], means[held], np.ones(self.rank))

    def set_fallback(self, row: np.ndarray) -> None:
        """Store the row that readers use for what the model has not seen."""
        self._fallback.set(self.factor.state, row * self.unit)

    def erase(self, rows: np.ndarray) -> None:
        self.factor.erase(rows)
        clear_rows(self.factor.state, ROW_POSTERIORS.at(mode=self.mode), rows)

    def resize(self, components: ComponentMap) -> None:
        data, matrix = self.table.data, components.matrices[self.mode]
        roots, centres, earlier_roots = np.hsplit(data[:, _COLUMNS:], 3)
        parts = components.carry(roots), centres @ matrix, components.carry(earlier_roots)
        resized = np.hstack([data[:, :_COLUMNS], *parts], dtype=data.dtype)
        table = Table.of(np.ascontiguousarray(resized), self.table.first)
        ROW_POSTERIORS.at(mode=self.mode).set(self.factor.state, table)
        self.factor.remix(matrix)

    def drop_before(self, first: int) -> None:
        self.factor.drop_before(first)
        self.table.drop_before(first)
