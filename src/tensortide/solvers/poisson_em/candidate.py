"""EM whose components can be added, merged and reordered."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.kernels.poisson_em import TINY
from tensortide.solvers.component_search.staleness import Staleness
from tensortide.solvers.poisson_em.em import Em, PastCounts, with_totals
from tensortide.tensor.entries import Entries

# When extra components come in, each row's counts are split by a mix of these parts: as they were,
# among all components alike, among the extras at random, and to an extra anchored in that row. EM
# hardly ever leaves a sharp split, so most of it is blurred.
_KEPT, _BLURRED, _EXTRA, _ANCHORED = 1.0, 2.0, 0.2, 1.0


# An evicted component's history decays to this share of the one that it joins, whose ids it would
# otherwise swamp. More than nothing, as its old cells must stay possible.
_EVICTED_SHARE = 0.1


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

    def explained(self) -> float:
        return self.null_loss - self.loss - self._drift() - self._merged

    def checkpoint(self) -> Callable[[], None]:
        histories, assigned, merged = self.histories.copy(), self._assigned(), self._merged

        def undo() -> None:
            self.histories, self._merged = histories, merged
            self.start(assigned)

        return undo

    def misfits(self, entries: Entries) -> np.ndarray:
        cells, values = entries.cells, entries.values
        terms = self.masses[0]
        for mode, masses in enumerate(self.masses):
            terms = terms * self.counts(mode)[cells[:, mode]] / (masses + TINY)
        # A new component can only add to a cell.
        expected = np.minimum(terms.sum(axis=1), values) + TINY
        return values * np.log(values / expected + TINY) - values + expected

    def add(self, anchors: Entries, rng: np.random.Generator) -> None:
        """Each extra gets its anchor's whole value, and some of every other slice at random."""
        count, assigned = anchors.nnz, self._assigned()
        cells, values = anchors.cells.T, anchors.values
        shares = self.masses[0, : self.rank] / (self.masses[0].sum() + TINY)
        # The anchor's slices must not be lost in the rest.
        largest = np.max(
            [added[slices] for added, slices in zip(self.added, cells, strict=True)], 0
        )
        backgrounds = np.minimum(_EXTRA / count, largest / (self.added[0].sum() + TINY))
        for mode, (counts, rest, membership) in enumerate(self.histories):
            added, own = self.added[mode], (cells[mode], np.arange(count))
            extras = rng.uniform(0.5, 1.5, (len(added), count)) * backgrounds
            extras[own] += _ANCHORED
            known = _KEPT * assigned[mode] / (added[:, None] + TINY) + _BLURRED * shares
            others = np.maximum(added - np.bincount(cells[mode], values, len(added)), 0)
            assigned[mode] = with_totals(np.hstack([known, extras]), others)
            assigned[mode][:, self.rank :][own] += values
            more = (0, 0), (0, count)
            self.histories[mode] = PastCounts(np.pad(counts, more), rest, np.pad(membership, more))
        self.start(assigned)

    def activity(self) -> tuple[np.ndarray, np.ndarray]:
        return self._counts()[-1], self.masses[-1, : self.rank]

    def overlaps(self) -> np.ndarray:
        return self._merger().overlaps()[:-1].prod(axis=0)

    def prune(self, rank: int, staleness: Staleness) -> bool:
        merger = self._merger()
        past = self.histories[-1].counts.sum(axis=0) + self.rests[-1, : self.rank]
        mixing, decay, cost = merger.merge_down(rank, staleness, past)
        self._merged += cost
        self._mix(mixing, decay)
        return bool(decay.min() < 1)

    def similarity(self) -> np.ndarray:
        """Bhattacharyya coefficients."""
        result = np.ones((self.rank, self.rank))
        for mode, counts in enumerate(self._counts()[:-1]):
            stored = self._stored[mode]
            overlap = np.sqrt(np.maximum(stored.counts, 0)).T @ np.sqrt(counts)
            overlap += stored.rest[:, None] * np.sqrt(self.histories[mode].membership)
            masses = stored.counts.sum(axis=0) + stored.rest, self.masses[mode, : self.rank]
            result *= overlap / (np.sqrt(np.outer(*masses)) + TINY)
        return result

    def arrange(self, columns: np.ndarray) -> None:
        if (columns != np.arange(self.rank)).any():
            self._mix(np.eye(self.rank)[:, columns], np.ones(self.rank))

    def _mix(self, mixing: np.ndarray, decay: np.ndarray) -> None:
        """Time's history never decays, so that old steps keep their totals."""
        assigned = [counts @ mixing for counts in self._assigned()]
        for mode, (counts, rest, membership) in enumerate(self.histories):
            matrix = mixing if mode == len(assigned) - 1 else mixing * decay[:, None]
            self.histories[mode] = PastCounts(counts @ matrix, rest, membership @ matrix)
        self.start(assigned)

    def _drift(self) -> float:
        """What the history loses because the columns have moved away from it."""
        drift = 0.0
        for mode, counts in enumerate(self._counts()[:-1]):
            before = self.histories[mode].counts + TINY
            past = before.sum(axis=0) + self.rests[mode, : self.rank]
            drift += (before * np.log(before / (counts + TINY))).sum()
            drift += past @ np.log((self.masses[mode, : self.rank] + TINY) / past)
        return float(drift)

    def _counts(self) -> list[np.ndarray]:
        return [self.counts(mode)[:, : self.rank] for mode in range(len(self.masses))]

    def _assigned(self) -> list[np.ndarray]:
        parts = zip(self._counts(), self.histories, self.added, strict=True)
        return [with_totals(counts - history.counts, added) for counts, history, added in parts]

    def _merger(self) -> "Merger":
        parts = zip(self._counts(), self._other_rows, self.histories, strict=True)
        counts = [np.vstack([touched, others @ past.membership]) for touched, others, past in parts]
        return Merger(counts, self.masses[:, : self.rank])

    @cached_property
    def _other_rows(self) -> list[np.ndarray]:
        samples = zip(self._sample_others(), self._stored, strict=True)
        return [
            counts * np.minimum(1, stored.rest / (counts.sum(axis=0) + TINY))
            for counts, stored in samples
        ]


class Merger:
    """Choosing which components to merge.

    Merging two loses what their modes told about each other. For masses a and b that is about

        entropy(a, b) · (Σ (1 − overlap) − (1 − Π overlap)),

    with sum and product over the modes. It is zero if they differ in one mode only.
    """

    def __init__(self, counts: list[np.ndarray], masses: np.ndarray) -> None:
        """For each mode, the counts of some rows and the masses. Counts not shown overlap none."""
        self._roots = [np.sqrt(rows.T, order="C") for rows in counts]
        self._products = np.stack([roots @ roots.T for roots in self._roots])
        self._masses = np.maximum(masses, self._products.diagonal(axis1=1, axis2=2)) + TINY

    def overlaps(self) -> np.ndarray:
        """Bhattacharyya coefficients (order, rank, rank)."""
        roots = np.sqrt(self._masses)
        return self._products / roots[:, :, None] / roots[:, None, :]

    def merge_down(
        self, rank: int, staleness: Staleness, past: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Merge the cheapest pair until `rank` components are left. `past` is the history's masses.

        Returns which components (rows) make up each one left (column), the share of each one's
        history that remains, and what the history loses.
        """
        size, stale = len(past), staleness.discounts < 1
        masses = self._masses[-1].copy()
        mixing, decay, kept, lost = np.eye(size), np.ones(size), np.ones(size, bool), 0.0
        # Among pairs that cost about the same, or next to nothing, the last go first.
        places = np.linspace(1, 0, size)
        tilt = places + places[:, None] / size
        for _ in range(size - rank):
            overlaps, worth = self.overlaps(), (masses * staleness.discounts) @ mixing
            # A stale component shares no future steps with any other.
            overlaps[-1, stale] = overlaps[-1, :, stale] = 0
            distances = (1 - overlaps).sum(axis=0) - 1 + overlaps.prod(axis=0)
            costs = _entropy(worth[:, None], worth) * distances
            costs += tilt * (1e-3 * costs + 1e-8 * masses.sum())
            costs[~np.triu(np.outer(kept, kept), 1)] = np.inf
            target, source = divmod(int(costs.argmin()), size)
            lost += _entropy(*(past @ mixing[:, [target, source]])) * distances[target, source]
            mixing[:, target] += mixing[:, source]
            kept[source], stale[target] = False, stale[target] or stale[source]
            self._merge(target, source)
        mixing, evictable = mixing[:, kept], staleness.evictable
        joined = mixing @ ((masses * ~evictable) @ mixing)
        evicted = evictable & (joined > masses * staleness.discounts)
        decay[evicted] = np.minimum(1, _EVICTED_SHARE * joined[evicted] / masses[evicted])
        return mixing, decay, float(lost)

    def _merge(self, target: int, source: int) -> None:
        self._masses[:, target] += self._masses[:, source]
        for roots, products in zip(self._roots, self._products, strict=True):
            roots[target] = np.sqrt(roots[target] ** 2 + roots[source] ** 2)
            products[target] = products[:, target] = roots @ roots[target]


def _entropy(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """What it takes to tell, for each of first + second counts, which of the two it is from."""
    first, second = first + TINY, second + TINY
    return first * np.log1p(second / first) + second * np.log1p(first / second)
