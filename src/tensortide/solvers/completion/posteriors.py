"""The stored posterior of each row of one mode.

An epoch lasts until the replay buffer is emptied. A refit counts the buffer's entries again, so it
starts from what was known before them: a snapshot that a row takes when first touched in an epoch.
"""

from typing import NamedTuple

import numpy as np

from tensortide.core.half_life import age_weight
from tensortide.core.settings import Settings
from tensortide.errors import DivergedError
from tensortide.kernels.stored_posteriors import (
    CENTRE,
    EARLIER_CENTRE,
    EARLIER_ROOT,
    PULL,
    ROOT,
    STAMP,
    STEP,
    memorise,
    recall,
)
from tensortide.solvers.completion.estimate import HierarchicalPrior
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State, Table
from tensortide.state.component_map import ComponentMap
from tensortide.state.mode_parts import clear_rows
from tensortide.state.schema.model import FALLBACK, ORDER
from tensortide.state.schema.solvers import ROW_POSTERIORS, VALUE_UNIT

LEAST_WEIGHT = 1e-9


class Recalled(NamedTuple):
    """Some rows of the model, for the components in use. Others are the mean row."""

    rows: np.ndarray
    """Of an estimate, each with its last posterior as its prior."""
    pasts: np.ndarray
    stored: np.ndarray
    decay: np.ndarray
    """The share of each row's evidence that is left."""

    def for_refit(self) -> np.ndarray:
        """The rows, each with what entries before this epoch told as its prior."""
        rows, pasts = self.rows.copy(), self.pasts
        rows[:, ROOT] = pasts[:, EARLIER_ROOT] * np.sqrt(self.decay)[:, None]
        rows[:, CENTRE], rows[:, PULL] = pasts[:, EARLIER_CENTRE], 0
        return rows


def pasts_after_refit(rows: np.ndarray) -> np.ndarray:
    """In a refit, a row's prior is its past."""
    return rows.take([CENTRE, ROOT, ROOT], axis=1)


class RowPosteriors:
    def __init__(self, settings: Settings, state: State, mode: int) -> None:
        self.mode, self.rank = mode, settings.rank
        self.is_time = mode == ORDER.get(state) - 1
        # What is known of a time step does not decay.
        self.half_life = None if self.is_time else settings.half_life
        self.factor = LazyFactor(state, mode, settings.rank, settings.dtype)
        self.table = ROW_POSTERIORS.at(mode=mode).open(state, STAMP + 3 * self.rank, settings.dtype)
        self._fallback = FALLBACK.at(mode=mode)

    @property
    def unit(self) -> float:
        return VALUE_UNIT.get(self.factor.state, 1.0) if self.is_time else 1.0

    def means(self, rows: np.ndarray) -> np.ndarray:
        return self.factor.read(rows)[:, : self.rank].astype(np.float64) / self.unit

    def recall(
        self,
        rows: np.ndarray,
        prior: HierarchicalPrior,
        expected: np.ndarray,
        drift: float,
        stamp: tuple[int, int],
    ) -> Recalled:
        """In the epoch and at the time step of the `stamp`; see `stored_posteriors.recall`."""
        stored, (epoch, now) = self.table.read_or_zeros(rows), stamp
        if self.half_life:
            ages = np.maximum(now - stored[:, STEP].astype(np.float64), 0)
            decay = age_weight(ages, self.half_life, LEAST_WEIGHT)
        else:
            decay = np.ones(len(rows))
        given = stored, self.factor.read(rows), self.unit, decay, prior.columns
        population = prior.mean[self.mode], prior.variance[self.mode], expected, prior.noise
        return Recalled(*recall(*given, *population, drift, epoch), stored, decay)

    def as_stored(
        self, rows: np.ndarray, pasts: np.ndarray, prior: HierarchicalPrior, stamp: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """An estimate's rows for the table and for the factor."""
        data = self.table.data
        stored = np.zeros((len(rows), data.shape[1]), data.dtype)
        means = np.zeros((len(rows), self.factor.width), data.dtype)
        population = prior.columns, prior.variance[self.mode], prior.noise
        if not memorise(rows, pasts, self.unit, *population, stamp, stored, means):
            raise DivergedError(f"the batch's values overflow {data.dtype}")
        return stored, means

    def write(
        self, rows: np.ndarray, stored: np.ndarray, means: np.ndarray, ended: list[int]
    ) -> None:
        """The `ended` columns of all other rows become zero."""
        table = self.table
        table.grow(rows.item(-1) + 1)
        if rows.item(0) < table.first:
            held = slice(rows.searchsorted(table.first), None)
            rows, stored, means = rows[held], stored[held], means[held]
        table.write(rows, stored)
        if ended:
            step = np.eye(self.rank)
            step[ended] = 0
            self.factor.advance(table.size, step, rows, means, np.ones(self.rank))
        else:
            self.factor.overwrite(table.size, rows, means)

    def set_fallback(self, row: np.ndarray) -> None:
        """Store the row that readers use for what the model has not seen."""
        self._fallback.set(self.factor.state, row * self.unit)

    def erase(self, rows: np.ndarray) -> None:
        self.factor.erase(rows)
        clear_rows(self.factor.state, ROW_POSTERIORS.at(mode=self.mode), rows)

    def resize(self, components: ComponentMap) -> None:
        data, matrix = self.table.data, components.matrices[self.mode]
        roots, centres, earlier_roots = np.hsplit(data[:, STAMP:], 3)
        parts = components.carry(roots), centres @ matrix, components.carry(earlier_roots)
        resized = np.hstack([data[:, :STAMP], *parts], dtype=data.dtype)
        table = Table.of(np.ascontiguousarray(resized), self.table.first)
        ROW_POSTERIORS.at(mode=self.mode).set(self.factor.state, table)
        self.factor.remix(matrix)

    def drop_before(self, first: int) -> None:
        self.factor.drop_before(first)
        self.table.drop_before(first)
