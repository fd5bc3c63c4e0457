"""Choosing which Poisson components to merge."""

import numpy as np

from tensortide.kernels.jit import kernel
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

    def overlaps(self) -> np.ndarray:
        """Bhattacharyya coefficients between the components (order, rank, rank)."""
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
        worth, past = masses * staleness.discounts, past.astype(np.float64)
        costs, pairs = np.full((size, size), np.inf), (self._products, self._masses, stale)
        least = 1e-8 * masses.sum()
        _set_costs(costs, 0, size, *pairs, worth, kept, least)
        for _ in range(size - rank):
            target, source = sorted(divmod(int(costs.argmin()), size))
            lost += _merging_cost(*pairs, past, target, source)
            for totals in mixing.T, worth, past:
                totals[target] += totals[source]
            kept[source], stale[target] = False, stale[target] or stale[source]
            self._merge(target, source)
            costs[source] = costs[:, source] = np.inf
            _set_costs(costs, target, target + 1, *pairs, worth, kept, least)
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


@kernel
def _set_costs(
    costs: np.ndarray,
    first: int,
    stop: int,
    products: np.ndarray,
    masses: np.ndarray,
    stale: np.ndarray,
    worth: np.ndarray,
    kept: np.ndarray,
    least: float,
) -> None:
    """Of merging each component from `first` to `stop` with each other one that is kept."""
    size = len(costs)
    for r in range(first, stop):
        for s in range(size):
            if kept[s] and not first <= s <= r:
                cost = _merging_cost(products, masses, stale, worth, r, s)
                # Among pairs that cost about the same, or next to nothing, the last go first.
                tilt = (size - 1 - max(r, s) + (size - 1 - min(r, s)) / size) / (size - 1)
                costs[r, s] = costs[s, r] = cost + tilt * (1e-3 * cost + least)


@kernel
def _merging_cost(
    products: np.ndarray, masses: np.ndarray, stale: np.ndarray, worth: np.ndarray, r: int, s: int
) -> float:
    distance, joint = -1.0, 1.0
    for mode in range(len(masses)):
        overlap = products[mode, r, s] / np.sqrt(masses[mode, r]) / np.sqrt(masses[mode, s])
        # A stale component shares no future steps with any other.
        if mode == len(masses) - 1 and (stale[r] or stale[s]):
            overlap = 0.0
        distance, joint = distance + 1 - overlap, joint * overlap
    # What it takes to tell, for each of their counts, which of the two it is from.
    first, second = worth[r] + TINY, worth[s] + TINY
    entropy = first * np.log1p(second / first) + second * np.log1p(first / second)
    return float(entropy * (distance + joint))
