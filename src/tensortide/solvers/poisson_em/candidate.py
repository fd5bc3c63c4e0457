"""EM whose components can be added, merged and reordered."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.kernels.poisson_em import TINY, blur, gained_shares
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
        histories: list[PastCounts],
        id_cells: int,
        backend: Backend,
        sample_others: Callable[[], Iterable[np.ndarray]],
    ) -> None:
        """`sample_others` gives, per mode, counts that stand for the rows that are not touched."""
        super().__init__(entries, histories, id_cells, backend)
        self._stored, self._sample_others = tuple(histories), sample_others
        self._merged = 0.0
        """What merges have added to the history's loss."""

    def converge(self, sweeps: int, tolerance: float) -> Progress:
        self.__dict__.pop("_merger", None)
        return super().converge(sweeps, tolerance)

    def explained(self) -> float:
        return self.null_loss - self.loss - self._drift() - self._merged

    def checkpoint(self) -> Callable[[], None]:
        histories, splits, merged = self.histories.copy(), self._splits(), self._merged

        def undo() -> None:
            self.histories, self._merged = histories, merged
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
        cells, values = anchors.cells.T, anchors.values
        shares = self.masses[0, : self.rank] / (self.masses[0].sum() + TINY)
        # The anchor's slices must not be lost in the rest.
        largest = np.max(
            [added[slices] for added, slices in zip(self.added, cells, strict=True)], 0
        )
        backgrounds = np.minimum(_EXTRA / count, largest / (self.added[0].sum() + TINY))
        for mode, history in enumerate(self.histories):
            split, added = splits[mode], self.added[mode]
            blur(split, _BLURRED * shares, backgrounds, int(rng.integers(2**63)))
            slices, places = np.unique(cells[mode], return_inverse=True)
            rows, own = split[slices].astype(np.float64), (places, rank + np.arange(count))
            rows[own] += _ANCHORED
            others = np.maximum(added[slices] - np.bincount(places, values), 0)
            rows *= (others / rows.sum(axis=1))[:, None]
            rows[own] += values
            split[slices] = rows / (rows.sum(axis=1, keepdims=True) + TINY)
            more = (0, width - len(history.masses))
            self.histories[mode] = history._replace(
                counts=np.pad(history.counts, ((0, 0), more)),
                masses=np.pad(history.masses, more),
                membership=np.pad(history.membership, ((0, 0), (0, count))),
            )
        self.start(splits)

    def activity(self) -> tuple[np.ndarray, np.ndarray]:
        return self.counts(len(self.masses) - 1)[:, : self.rank], self.masses[-1, : self.rank]

    def overlaps(self) -> np.ndarray:
        return self._merger.overlaps()[:-1].prod(axis=0)

    def prune(self, rank: int, staleness: Staleness) -> bool:
        past = (self.histories[-1].masses + self.rests[-1])[: self.rank]
        mixing, decay, cost = self._merger.merge_down(rank, staleness, past)
        self._merged += cost
        self._mix(mixing, decay)
        return bool(decay.min() < 1)

    def similarity(self) -> np.ndarray:
        """Bhattacharyya coefficients."""
        rank = self.rank
        result = np.ones((rank, rank))
        for mode, stored in enumerate(self._stored[:-1]):
            overlap = sum(
                np.sqrt(np.maximum(stored.counts[piece], 0), dtype=np.float64).T @ np.sqrt(counts)
                for piece, counts in self.counts_in_pieces(mode)
            )
            known = stored.rest[:, None] * np.sqrt(self.histories[mode].membership)
            masses = stored.masses[:rank] + stored.rest, self.masses[mode, :rank]
            result *= (np.asarray(overlap)[:rank, :rank] + known) / (
                np.sqrt(np.outer(*masses)) + TINY
            )
        return result

    def arrange(self, columns: np.ndarray) -> None:
        if (columns != np.arange(self.rank)).any():
            self._mix(np.eye(self.rank)[:, columns], np.ones(self.rank))

    def _mix(self, mixing: np.ndarray, decay: np.ndarray) -> None:
        """Time's history never decays, so that old steps keep their totals."""
        splits = [_mixed(split, mixing) for split in self._splits()]
        for mode, (counts, _, _, rest, membership) in enumerate(self.histories):
            matrix = mixing if mode == len(splits) - 1 else mixing * decay[:, None]
            self.histories[mode] = PastCounts.of(_mixed(counts, matrix), rest, membership @ matrix)
        self.start(splits)

    def _drift(self) -> float:
        """What the history loses because the columns have moved away from it."""
        drift, rank = 0.0, self.rank
        for mode, history in enumerate(self.histories[:-1]):
            for piece, counts in self.counts_in_pieces(mode):
                before = np.add(history.counts[piece], TINY, dtype=np.float64)
                counts += TINY
                drift += np.vdot(before, np.log(np.divide(before, counts, out=counts), out=counts))
            past = (history.masses + self.rests[mode])[:rank] + TINY
            drift += past @ np.log((self.masses[mode, :rank] + TINY) / past)
        return float(drift)

    def _splits(self, width: int | None = None) -> list[np.ndarray]:
        """How each slice's part of the batch is shared among the components now."""
        splits = []
        for mode, (past, *_) in enumerate(self.histories):
            splits.append(new_rows(len(past), width or past.shape[1], past.dtype))
            for piece, counts in self.counts_in_pieces(mode):
                gained_shares(counts, past[piece], self.rank, splits[-1][piece])
        return splits

    @cached_property
    def _merger(self) -> Merger:
        """As of the last sweep."""
        roots, rank = [], self.rank
        for mode, (others, past) in enumerate(zip(self._other_rows, self.histories, strict=True)):
            touched = len(past.counts)
            roots.append(np.empty((rank, touched + len(others))))
            roots[-1][:, touched:] = np.sqrt(others @ past.membership).T
            for piece, counts in self.counts_in_pieces(mode):
                roots[-1][:, piece] = np.sqrt(counts, out=counts)[:, :rank].T
        return Merger(roots, self.masses[:, :rank])

    @cached_property
    def _other_rows(self) -> list[np.ndarray]:
        samples = zip(self._sample_others(), self._stored, strict=True)
        return [
            counts * np.minimum(1, stored.rest / (counts.sum(axis=0) + TINY))
            for counts, stored in samples
        ]


def _mixed(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Padded rows times a matrix that is not."""
    full = np.zeros((rows.shape[1], padded_width(matrix.shape[1])), rows.dtype)
    full[: len(matrix), : matrix.shape[1]] = matrix
    return rows @ full
