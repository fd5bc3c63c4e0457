"""What is known of each row of one mode, between batches."""

import math
from typing import NamedTuple

import numpy as np

from tensortide.entries import Entries
from tensortide.settings import Settings
from tensortide.solvers.completion.estimate import (
    CENTRE,
    MEAN,
    PULL,
    ROOT,
    VARIANCE,
    Estimate,
    Population,
)
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State

_WEIGHT, _STEP, _ROOTS = range(3)
"""Beside its factor row, a row has the weight of its entries, the time step as of which that holds,
and for each column the square root of the precision that the entries gave."""

_LEAST_WEIGHT = 1e-9
_FARTHEST_PULL = 4


def fading(steps: np.ndarray, now: int, half_life: float | None) -> np.ndarray:
    """The weight that entries from these time steps have now."""
    return np.maximum(np.exp2(np.minimum(steps - now, 0) / (half_life or math.inf)), _LEAST_WEIGHT)


class Past(NamedTuple):
    """Some rows as the model holds them. Those that it does not hold are zero."""

    means: np.ndarray
    roots: np.ndarray
    weights: np.ndarray
    fading: np.ndarray
    """The share of each row's evidence that is left, which `weights` already allow for."""


class Knowledge:
    def __init__(self, settings: Settings, state: State, mode: int) -> None:
        self.mode, self.rank = mode, settings.rank
        # What is known of a time step does not fade.
        self.half_life = settings.half_life if mode < state.meta["order"] - 1 else None
        self.factor = LazyFactor(state, mode, settings.rank, settings.dtype)
        self.table = state.table(f"completion/{mode}", _ROOTS + settings.rank, settings.dtype)

    def read(self, entries: Entries, now: int) -> Past:
        rows = entries.rows[self.mode]
        stored = np.zeros((len(rows), _ROOTS + self.rank))
        start, stop = rows.searchsorted((self.table.first, self.table.size))
        stored[start:stop] = self.table.read(rows[start:stop])
        left = fading(stored[:, _STEP], now, self.half_life)
        means = self.factor.read(rows)[:, : self.rank].astype(np.float64)
        return Past(means, stored[:, _ROOTS:], stored[:, _WEIGHT] * left, left)

    def weigh(self, past: Past, slices: np.ndarray, steps: np.ndarray, now: int) -> np.ndarray:
        """What entries with these slices and time steps add to the weight of each row."""
        return np.bincount(slices, fading(steps, now, self.half_life), len(past.weights))

    def beliefs(
        self, past: Past, population: Population, shares: np.ndarray, drift: float
    ) -> np.ndarray:
        """The rows of an estimate that starts from these shares of each row's evidence.

        Each row may have moved by `drift` times the population's variance.
        """
        columns, mean = population.columns, population.mean[self.mode]
        shrinkage, shares = population.shrinkage[self.mode], shares[:, None]
        means = past.means[:, columns]
        # A column is zeroed when it passes to a new component, which voids its evidence.
        is_known = means != 0
        precision = np.square(past.roots[:, columns]) * is_known * shares + shrinkage
        precision = np.maximum(precision / (1 + drift / shrinkage * precision), shrinkage)
        parts = np.empty((len(means), PULL + 1, len(columns)))
        parts[:, MEAN] = parts[:, CENTRE] = np.where(is_known, means, mean)
        parts[:, VARIANCE] = population.noise / precision
        parts[:, ROOT] = np.sqrt(precision - shrinkage)
        parts[:, PULL] = shares * shrinkage * (parts[:, MEAN] - mean)
        return parts

    def settled(self, past: Past, population: Population, shares: np.ndarray) -> np.ndarray:
        """Beliefs that stay sound while the population changes.

        The pull offsets the present shrinkage. Under less, only evidence could hold it back.
        """
        parts = self.beliefs(past, population, shares, 0.0)
        evidence = parts[:, ROOT] ** 2 / population.shrinkage[self.mode]
        parts[:, PULL] *= np.minimum(1, _FARTHEST_PULL * evidence)
        return parts

    def write(
        self, rows: np.ndarray, estimate: Estimate, weights: np.ndarray, now: int, step: np.ndarray
    ) -> None:
        """Store the rows of an estimate. All other rows are multiplied by `step`."""
        population, held = estimate.population, slice(rows.searchsorted(self.table.first), None)
        rows, parts, columns = rows[held], estimate.rows[self.mode][held], population.columns
        evidence = population.noise / parts[:, VARIANCE] - population.shrinkage[self.mode]
        stored = np.zeros((len(rows), _ROOTS + self.rank))
        stored[:, _WEIGHT], stored[:, _STEP] = weights[held], now
        stored[:, _ROOTS + columns] = np.sqrt(np.maximum(evidence, 0))
        means = np.zeros((len(rows), self.factor.width), self.table.data.dtype)
        means[:, columns] = parts[:, MEAN]
        self.table.grow(int(rows[-1]) + 1)
        self.table.write(rows, stored)
        self.factor.advance(self.table.size, step, rows, means, np.ones(self.rank))

    def drop_before(self, first: int) -> None:
        self.factor.drop_before(first)
        self.table.drop_before(first)
