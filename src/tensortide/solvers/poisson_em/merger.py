"""Choosing which Poisson components to merge."""

import numpy as np

from tensortide.kernels.poisson_em import TINY
from tensortide.solvers.component_search.staleness import Staleness

# An evicted component's history decays to this share of the one that it joins, whose ids it would
# otherwise swamp. More than nothing, as its old cells must stay possible.
_EVICTED_SHARE = 0.1


class Merger:
    """Merging two components loses what their modes told about each other.

    For masses a and b that is about

        entropy(a, b) · (Σ (1 − overlap) − (1 − Π overlap)),

    with sum and product over the modes. It is zero if they differ in one mode only.
    """

    def __init__(self, roots: list[np.ndarray], masses: np.ndarray) -> None:
        """For each mode, the square roots of some rows' counts (rank, rows), and the masses.

        Counts not shown overlap none.
        """
        self._roots = roots
        self._products = np.stack([roots @ roots.T for roots in self._roots])
        self._masses = np.maximum(masses, self._products.diagonal(axis1=1, axis2=2)) + TINY

    def overlaps(self, of: slice = np.s_[:]) -> np.ndarray:
        """Bhattacharyya coefficients between these components and all (order, these, rank)."""
        roots = np.sqrt(self._masses)
        return self._products[:, of] / roots[:, of, None] / roots[:, None, :]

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
        worth, past = masses * staleness.discounts, past.astype(np.float64)
        # Among pairs that cost about the same, or next to nothing, the last go first.
        places, numbers = np.linspace(1, 0, size), np.arange(size)

        def costs_of(chosen: slice) -> np.ndarray:
            costs = _entropy(worth[chosen, None], worth) * self._distances(chosen, stale)
            own = places[chosen, None]
            tilt = np.minimum(own, places) + np.maximum(own, places) / size
            costs += tilt * (1e-3 * costs + 1e-8 * masses.sum())
            return np.where(kept & (numbers[chosen, None] != numbers), costs, np.inf)

        costs = costs_of(np.s_[:])
        for _ in range(size - rank):
            target, source = sorted(divmod(int(costs.argmin()), size))
            merged = np.s_[target : target + 1]
            lost += _entropy(past[target], past[source]) * self._distances(merged, stale)[0, source]
            for totals in mixing.T, worth, past:
                totals[target] += totals[source]
            kept[source], stale[target] = False, stale[target] or stale[source]
            self._merge(target, source)
            costs[source] = costs[:, source] = np.inf
            costs[target] = costs[:, target] = costs_of(merged)[0]
        mixing, evictable = mixing[:, kept], staleness.evictable
        joined = mixing @ ((masses * ~evictable) @ mixing)
        evicted = evictable & (joined > masses * staleness.discounts)
        decay[evicted] = np.minimum(1, _EVICTED_SHARE * joined[evicted] / masses[evicted])
        return mixing, decay, float(lost)

    def _distances(self, of: slice, stale: np.ndarray) -> np.ndarray:
        overlaps = self.overlaps(of)
        # A stale component shares no future steps with any other.
        overlaps[-1, stale[of]] = overlaps[-1, :, stale] = 0
        return (1 - overlaps).sum(axis=0) - 1 + overlaps.prod(axis=0)

    def _merge(self, target: int, source: int) -> None:
        self._masses[:, target] += self._masses[:, source]
        for roots, products in zip(self._roots, self._products, strict=True):
            roots[target] = np.sqrt(roots[target] ** 2 + roots[source] ** 2)
            products[target] = products[:, target] = roots @ roots[target]


def _entropy(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """What it takes to tell, for each of first + second counts, which of the two it is from."""
    first, second = first + TINY, second + TINY
    return first * np.log1p(second / first) + second * np.log1p(first / second)
