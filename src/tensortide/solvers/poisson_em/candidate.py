"""EM whose components can be added, merged and reordered."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.kernels.poisson_em import TINY, blur, divergence, gained_shares
from tensortide.kernels.rows import new_rows, padded_width
from tensortide.solvers.component_search.staleness import Staleness
from tensortide.solvers.interface import Progress
from tensortide.solvers.poisson_em.em import Em, PastCounts
from tensortide.solvers.poisson_em.merger import Merger
from tensortide.tensor.entries import Entries

# When extra components come in, each row's counts are split as they were, plus these parts:
# among all components alike, among the extras at random, and to an extra anchored in that row. EM
# hardly ever leaves a sharp split, so most of it is blurred.
_BLURRED, _EXTRA, _ANCHORED = 2.0, 0.2, 1.0


class EmCandidate(Em):
    def __init__(
        self,
        entries: Batch,
        past: PastCounts,
        id_cells: int,
        backend: Backend,
        sample_others: Callable[[], Iterable[np.ndarray]],
    ) -> None:
        """`sample_others` gives, per mode, counts that stand for the rows that are not touched."""
        super().__init__(entries, past, id_cells, backend)
        self._stored, self._sample_others = past, sample_others
        self._merged = 0.0
        """What merges have added to the history's loss."""

    def converge(self, sweeps: int, tolerance: float) -> Progress:
        self.__dict__.pop("_merger", None)
        return super().converge(sweeps, tolerance)

    def explained(self) -> float:
        return self.null_loss - self.loss - self._drift() - self._merged

    def share_of_history(self) -> float:
        return self._count / (float(self.masses[0].sum()) + TINY)

    def checkpoint(self) -> Callable[[], None]:
        past, splits, merged = self.past, self._splits(), self._merged

        def undo() -> None:
            self.past, self._merged = past, merged
            self.start(splits)

        return undo

    def misfits(self, entries: Entries) -> np.ndarray:
        cells, values = entries.cells, entries.values
        terms = self.masses[0]
        for mode, masses in enumerate(self.masses):
            terms = terms * self.counts(mode, cells[:, mode]) / (masses + TINY)
        # A new component can only add to a cell.
        expected = np.minimum(terms.sum(axis=1), values) + TINY
        return values * np.log(values / expected + TINY) - values + expected

    def add(self, anchors: Entries, rng: np.random.Generator) -> None:
        """Each extra gets its anchor's whole value, and some of every other slice at random."""
        count, rank = anchors.nnz, self.rank
        width = padded_width(rank + count)
        splits = self._splits(width)
        past, added, values = self.past, self.added, anchors.values
        places = anchors.cells + past.bounds[:-1]
        shares = self.masses[0, : self.rank] / (self.masses[0].sum() + TINY)
        # The anchor's slices must not be lost in the rest.
        backgrounds = np.minimum(_EXTRA / count, added[places].max(axis=1) / (self._count + TINY))
        blur(splits, _BLURRED * shares, backgrounds, int(rng.integers(2**63)))
        slices, places = np.unique(places, return_inverse=True)
        anchored = np.zeros((len(slices), width))
        own = places, rank + np.arange(count)[:, None]
        anchored[own] = values[:, None]
        rows = splits[slices].astype(np.float64)
        rows[own] += _ANCHORED
        others = np.maximum(added[slices] - anchored.sum(axis=1), 0)
        rows = rows * (others / rows.sum(axis=1))[:, None] + anchored
        splits[slices] = rows / (rows.sum(axis=1, keepdims=True) + TINY)
        self.past = past._replace(
            counts=_widened(past.counts, width),
            masses=_widened(past.masses, width),
            membership=_widened(past.membership, rank + count),
        )
        self.start(splits)

    def activity(self) -> tuple[np.ndarray, np.ndarray]:
        return self.counts(len(self.masses) - 1)[:, : self.rank], self.masses[-1, : self.rank]

    def overlaps(self) -> np.ndarray:
        return self._merger.overlaps()[:-1].prod(axis=0)

    def prune(self, rank: int, staleness: Staleness) -> bool:
        past = (self.past.masses[-1] + self.rests[-1])[: self.rank]
        mixing, decay, cost = self._merger.merge_down(rank, staleness, past)
        self._merged += cost
        self._mix(mixing, decay)
        return bool(decay.min() < 1)

    def similarity(self) -> np.ndarray:
        """Bhattacharyya coefficients."""
        rank, stored = self.rank, self._stored
        result = np.ones((rank, rank))
        for mode, own in enumerate(self.modes[:-1]):
            before = stored.counts[own]
            overlap = sum(
                np.sqrt(np.maximum(before[piece], 0), dtype=np.float64).T @ np.sqrt(counts)
                for piece, counts in self.counts_in_pieces(mode)
            )
            known = stored.rest[mode, :, None] * np.sqrt(self.past.membership[mode])
            masses = stored.masses[mode, :rank] + stored.rest[mode], self.masses[mode, :rank]
            result *= (np.asarray(overlap)[:rank, :rank] + known) / (
                np.sqrt(np.outer(*masses)) + TINY
            )
        return result

    def arrange(self, columns: np.ndarray) -> None:
        if (columns != np.arange(self.rank)).any():
            self._mix(np.eye(self.rank)[:, columns], np.ones(self.rank))

    def _mix(self, mixing: np.ndarray, decay: np.ndarray) -> None:
        """Time's history never decays, so that old steps keep their totals."""
        bounds, counts, _, _, rest, membership = self.past
        matrices = np.stack([mixing * decay[:, None]] * (len(rest) - 1) + [mixing])
        splits = self._mixed(self._splits(), [mixing] * len(rest))
        self.past = PastCounts.of(
            bounds, self._mixed(counts, list(matrices)), rest, membership @ matrices
        )
        self.start(splits)

    def _mixed(self, rows: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
        """Each mode's padded rows times its matrix, which is not padded."""
        old, new = matrices[0].shape
        result = new_rows(len(rows), padded_width(new), rows.dtype)
        full = np.zeros((rows.shape[1], result.shape[1]), rows.dtype)
        for own, matrix in zip(self.modes, matrices, strict=True):
            full[:old, :new] = matrix
            np.matmul(rows[own], full, out=result[own])
        return result

    def _drift(self) -> float:
        """What the history loses because the columns have moved away from it."""
        past = self.past
        drift = -divergence(past.masses[:-1] + self.rests[:-1], self.masses[:-1])
        for mode, own in enumerate(self.modes[:-1]):
            for piece, counts in self.counts_in_pieces(mode):
                drift += divergence(past.counts[own][piece], counts)
        return drift

    def _splits(self, width: int | None = None) -> np.ndarray:
        """How each slice's part of the batch is shared among the components now."""
        past = self.past.counts
        splits = new_rows(len(past), width or past.shape[1], past.dtype)
        for mode, own in enumerate(self.modes):
            for piece, counts in self.counts_in_pieces(mode):
                gained_shares(counts, past[own][piece], self.rank, splits[own][piece])
        return splits

    @cached_property
    def _merger(self) -> Merger:
        """As of the last sweep."""
        roots, rank = [], self.rank
        for mode, others in enumerate(self._other_rows):
            touched = len(self.entries.rows[mode])
            roots.append(np.empty((rank, touched + len(others))))
            np.sqrt(self.past.membership[mode].T @ others.T, out=roots[-1][:, touched:])
            for piece, counts in self.counts_in_pieces(mode):
                roots[-1][:, piece] = np.sqrt(counts, out=counts)[:, :rank].T
        return Merger(roots, self.masses[:, :rank])

    @cached_property
    def _other_rows(self) -> list[np.ndarray]:
        return [
            counts * np.minimum(1, rest / (np.ones(len(counts)) @ counts + TINY))
            for counts, rest in zip(self._sample_others(), self._stored.rest, strict=True)
        ]


def _widened(array: np.ndarray, width: int) -> np.ndarray:
    result = np.zeros((*array.shape[:-1], width), array.dtype)
    result[..., : array.shape[-1]] = array
    return result
