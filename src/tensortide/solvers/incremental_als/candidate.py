"""Least squares whose components can be added, given up and reordered."""

from collections.abc import Callable

import numpy as np

from tensortide.kernels.dense import gram
from tensortide.kernels.least_squares import (
    ALL,
    CROSS,
    OLD,
    UNTOUCHED,
    normalising_scales,
    squared_norm,
)
from tensortide.kernels.mttkrp import model_values
from tensortide.kernels.rows import lanes_of, padded, padded_width
from tensortide.solvers.component_search.staleness import Staleness
from tensortide.solvers.dtd.solver import Als
from tensortide.solvers.resizing import eliminate
from tensortide.tensor.entries import Entries

# While there are extra components, this keeps all from growing large to cancel each other.
_SHRINKAGE = 0.04

_Factor = tuple[np.ndarray, np.ndarray]
"""A mode's touched rows and its T, without padding. Both have a column per component."""


class AlsCandidate(Als):
    evicted = np.empty(0, np.intp)
    """The stored components whose history no longer counts."""

    def explained(self) -> float:
        # At a least-squares solution, the loss falls short of the empty model's by this norm.
        old = (1 - self.forgetting) * squared_norm(self.grams, OLD)
        return squared_norm(self.grams, ALL) - old

    def share_of_history(self) -> float:
        return self._data_norm / self._empty_loss

    def checkpoint(self) -> Callable[[], None]:
        factors = self._factors()
        return lambda: self._replace(factors)

    def misfits(self, entries: Entries) -> np.ndarray:
        rows = tuple(self.workspace.rows(mode) for mode in range(len(self.priors)))
        known = model_values(entries.cells, rows, lanes_of(rows[0]))
        return np.abs(entries.values - known)

    def add(self, anchors: Entries, rng: np.random.Generator) -> None:
        count, factors = anchors.nnz, []
        # An anchor that dwarfs all other values must start alone, or every component bends to it.
        squares = np.square(anchors.values, dtype=np.float64)
        others = np.maximum(1 - squares / self._data_norm, 1e-12)
        for (rows, step), slices in zip(self._factors(), anchors.cells.T, strict=True):
            extras = rng.random((len(rows), count), np.float32)
            extras *= np.sqrt(others * 3 / len(rows), dtype=np.float32)
            extras[slices, np.arange(count)] = 1
            factors.append((np.hstack([rows, extras]), np.pad(step, ((0, 0), (0, count)))))
        # Scaled by the residual, or it would leave one of its own for the extra components to fit.
        residual = np.clip(1 - self.explained() / self._empty_loss, 0, others.min())
        self._replace(factors, _SHRINKAGE * float(residual))
        self.order = [len(factors) - 1, *range(len(factors) - 1)]

    def activity(self) -> tuple[np.ndarray, np.ndarray]:
        norms = self._norms()
        time = self.workspace.rows(len(norms) - 1)[:, : self.rank] * norms[:-1].prod(axis=0)
        return np.square(time * self.unit), np.square(norms.prod(axis=0) * self.unit)

    def overlaps(self) -> np.ndarray:
        return np.abs(self._cosines())

    def prune(self, rank: int, staleness: Staleness) -> bool:
        sizes = self._norms()[:-1].prod(axis=0)
        time = self.grams[-1, ALL, : self.rank, : self.rank] * np.outer(sizes, sizes)
        mixing, kept = eliminate(self._cosines(), time, rank, staleness.discounts)

        # Left in the history, an evicted pattern would pull its successor back.
        evictable = np.flatnonzero((~kept & staleness.evictable)[:rank])
        self.evicted = np.append(self.evicted, evictable)
        mixing[evictable] = self.priors[-1][:, evictable] = 0
        *others, (rows, step) = self._factors()
        factors = [*others, (rows @ mixing, step @ mixing)]
        self._replace([(rows[:, kept], step[:, kept]) for rows, step in factors])
        return bool(len(evictable))

    def similarity(self) -> np.ndarray:
        return np.abs(self._agreements().prod(axis=0))

    def arrange(self, columns: np.ndarray) -> None:
        """Also gives a known component its stored signs, and a new one mostly positive ids."""
        factors = [(rows[:, columns], step[:, columns]) for rows, step in self._factors()]
        agreements = self._agreements()[:, np.arange(self.rank), columns]
        sums = np.array([rows.sum(axis=0) for rows, _ in factors[:-1]])
        known = np.abs(agreements.prod(axis=0)) > 0.1
        signs = np.where(np.where(known, agreements, sums) < 0, -1, 1).astype(np.float32)
        flips = zip(factors, [*signs, signs.prod(axis=0)], strict=True)
        self._replace([(rows * sign, step * sign) for (rows, step), sign in flips])

    def _norms(self) -> np.ndarray:
        squares = self.grams[:, ALL].diagonal(axis1=1, axis2=2)[:, : self.rank]
        return np.sqrt(np.maximum(squares, 0)) + 1e-20

    def _cosines(self) -> np.ndarray:
        norms = self._norms()[:-1]
        grams = self.grams[:-1, ALL, : self.rank, : self.rank]
        return (grams / norms[:, :, None] / norms[:, None, :]).prod(axis=0)

    def _agreements(self) -> np.ndarray:
        """For each mode but time, the cosines between stored columns and the candidate's."""
        return self.grams[:-1, CROSS, : self.rank, : self.rank] / self._norms()[:-1, None, :]

    def _factors(self) -> list[_Factor]:
        """Copies, with all scale moved into time. Left to drift apart, the modes would overflow."""
        rank, scales = self.rank, normalising_scales(self.grams)[:, : self.rank]
        return [
            (self.workspace.rows(mode)[:, :rank] * scale, self.steps[mode][:rank, :rank] * scale)
            for mode, scale in enumerate(scales)
        ]

    def _replace(self, factors: list[_Factor], shrinkage: float = 0.0) -> None:
        self.shrinkage = shrinkage
        dtype, rank = self.entries.dtype, factors[0][0].shape[1]
        width, stored = padded_width(rank), min(rank, self.rank)
        untouched = self.grams[:, UNTOUCHED, :stored, :stored]
        untouched[-1, self.evicted, :] = untouched[-1, :, self.evicted] = 0
        self.grams, self.rank = np.zeros((len(factors), 4, width, width)), rank
        self.grams[:, UNTOUCHED, :stored, :stored] = untouched
        for mode, (values, step) in enumerate(factors):
            grams, rows, old = self.grams[mode], padded(values, dtype), len(self.priors[mode])
            prior, transform = np.zeros((old, width), dtype), np.zeros((width, width))
            prior[:, :stored] = self.priors[mode][:, :stored]
            transform[:stored, :rank] = step[:stored]
            grams[CROSS] = grams[UNTOUCHED] @ transform
            known, new = self.old_and_new(mode)
            grams[OLD] = transform.T @ grams[CROSS] + gram(rows[known], rank)
            grams[CROSS] += np.matmul(prior.T, rows[:old], dtype=np.float64)
            grams[ALL] = grams[OLD] + gram(rows[new], rank)
            self.priors[mode], self.steps[mode] = prior, transform
            self.workspace.set_rows(mode, rows, prior)
