"""EM whose components can be added, merged and reordered."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from tensortide.backends.interface import Backend
from tensortide.kernels.poisson_em import TINY
from tensortide.solvers.component_search.staleness import Prognosis
from tensortide.solvers.poisson_em.em import Em, History, with_totals
from tensortide.solvers.poisson_em.merging import Merger
from tensortide.tensor.entries import Entries

# When spares come in, each row's allotment is mixed from these parts: what it was, all components
# alike, the spares at random, and a spare anchored in that row. EM hardly ever leaves a sharp
# allotment, so most of it is blurred.
_KEPT, _BLURRED, _SPARE, _ANCHORED = 1.0, 2.0, 0.2, 1.0


class PoissonDraft(Em):
    def __init__(
        self,
        entries: Entries,
        histories: list[History],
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
        histories, allotted, merged = self.histories.copy(), self._allotted(), self._merged

        def undo() -> None:
            self.histories, self._merged = histories, merged
            self.start(allotted)

        return undo

    def misfits(self, sample: np.ndarray) -> np.ndarray:
        cells, values = self.entries.cells[sample], self.entries.values[sample]
        terms = self.masses[0]
        for mode, masses in enumerate(self.masses):
            terms = terms * self.counts(mode)[cells[:, mode]] / (masses + TINY)
        # A new component can only add to a cell.
        expected = np.minimum(terms.sum(axis=1), values) + TINY
        return values * np.log(values / expected + TINY) - values + expected

    def add(self, anchors: np.ndarray, rng: np.random.Generator) -> None:
        """Each spare gets its anchor's whole value, and some of every other slice at random."""
        count, allotted = len(anchors), self._allotted()
        cells, values = self.entries.cells[anchors].T, self.entries.values[anchors]
        shares = self.masses[0, : self.rank] / (self.masses[0].sum() + TINY)
        # The anchor's slices must not be lost in the rest.
        largest = np.max(
            [added[slices] for added, slices in zip(self.added, cells, strict=True)], 0
        )
        backgrounds = np.minimum(_SPARE / count, largest / (self.added[0].sum() + TINY))
        for mode, (counts, rest, lineage) in enumerate(self.histories):
            added, own = self.added[mode], (cells[mode], np.arange(count))
            spares = rng.uniform(0.5, 1.5, (len(added), count)) * backgrounds
            spares[own] += _ANCHORED
            known = _KEPT * allotted[mode] / (added[:, None] + TINY) + _BLURRED * shares
            others = np.maximum(added - np.bincount(cells[mode], values, len(added)), 0)
            allotted[mode] = with_totals(np.hstack([known, spares]), others)
            allotted[mode][:, self.rank :][own] += values
            more = (0, 0), (0, count)
            self.histories[mode] = History(np.pad(counts, more), rest, np.pad(lineage, more))
        self.start(allotted)

    def activity(self) -> tuple[np.ndarray, np.ndarray]:
        return self._counts()[-1], self.masses[-1, : self.rank]

    def overlaps(self) -> np.ndarray:
        return self._merger().overlaps()[:-1].prod(axis=0)

    def prune(self, rank: int, outlook: Prognosis) -> bool:
        merger = self._merger()
        past = self.histories[-1].counts.sum(axis=0) + self.rests[-1, : self.rank]
        mixing, fading, cost = merger.merge_down(rank, outlook, past)
        self._merged += cost
        self._mix(mixing, fading)
        return bool(fading.min() < 1)

    def likeness(self) -> np.ndarray:
        """Bhattacharyya coefficients."""
        result = np.ones((self.rank, self.rank))
        for mode, counts in enumerate(self._counts()[:-1]):
            stored = self._stored[mode]
            overlap = np.sqrt(np.maximum(stored.counts, 0)).T @ np.sqrt(counts)
            overlap += stored.rest[:, None] * np.sqrt(self.histories[mode].lineage)
            masses = stored.counts.sum(axis=0) + stored.rest, self.masses[mode, : self.rank]
            result *= overlap / (np.sqrt(np.outer(*masses)) + TINY)
        return result

    def arrange(self, columns: np.ndarray) -> None:
        if (columns != np.arange(self.rank)).any():
            self._mix(np.eye(self.rank)[:, columns], np.ones(self.rank))

    def _mix(self, mixing: np.ndarray, fading: np.ndarray) -> None:
        """Time's history never fades, so that old steps keep their totals."""
        allotted = [counts @ mixing for counts in self._allotted()]
        for mode, (counts, rest, lineage) in enumerate(self.histories):
            matrix = mixing if mode == len(allotted) - 1 else mixing * fading[:, None]
            self.histories[mode] = History(counts @ matrix, rest, lineage @ matrix)
        self.start(allotted)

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

    def _allotted(self) -> list[np.ndarray]:
        parts = zip(self._counts(), self.histories, self.added, strict=True)
        return [with_totals(counts - history.counts, added) for counts, history, added in parts]

    def _merger(self) -> Merger:
        parts = zip(self._counts(), self._other_rows, self.histories, strict=True)
        counts = [np.vstack([touched, others @ past.lineage]) for touched, others, past in parts]
        return Merger(counts, self.masses[:, : self.rank])

    @cached_property
    def _other_rows(self) -> list[np.ndarray]:
        samples = zip(self._sample_others(), self._stored, strict=True)
        return [
            counts * np.minimum(1, stored.rest / (counts.sum(axis=0) + TINY))
            for counts, stored in samples
        ]
