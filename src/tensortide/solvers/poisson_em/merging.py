"""Choosing which Poisson components to merge.

Merging two loses what their modes told about each other. For masses a and b that is about

    entropy(a, b) · (Σ (1 − overlap) − (1 − Π overlap)),

with sum and product over the modes. It is zero if they differ in one mode only.
"""

import numpy as np

from tensortide.kernels.poisson_em import TINY
from tensortide.solvers.component_search.staleness import Prognosis

# A dead component's history fades to this share of its heir, whose ids it would otherwise swamp.
# More than nothing, as its old cells must stay possible.
_INHERITANCE = 0.1


class Merger:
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
        self, rank: int, outlook: Prognosis, past: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Merge the cheapest pair until `rank` components are left. `past` is the history's masses.

        Returns which components (rows) make up each one left (column), the share of each one's
        history that remains, and what the history loses.
        """
        size, silent = len(past), outlook.discounts < 1
        masses = self._masses[-1].copy()
        mixing, fading, kept, lost = np.eye(size), np.ones(size), np.ones(size, bool), 0.0
        # Among pairs that cost about the same, or next to nothing, the last go first.
        places = np.linspace(1, 0, size)
        tilt = places + places[:, None] / size
        for _ in range(size - rank):
            overlaps, worth = self.overlaps(), (masses * outlook.discounts) @ mixing
            # A silent component shares no future steps with any other.
            overlaps[-1, silent] = overlaps[-1, :, silent] = 0
            distances = (1 - overlaps).sum(axis=0) - 1 + overlaps.prod(axis=0)
            costs = _entropy(worth[:, None], worth) * distances
            costs += tilt * (1e-3 * costs + 1e-8 * masses.sum())
            costs[~np.triu(np.outer(kept, kept), 1)] = np.inf
            heir, gone = divmod(int(costs.argmin()), size)
            lost += _entropy(*(past @ mixing[:, [heir, gone]])) * distances[heir, gone]
            mixing[:, heir] += mixing[:, gone]
            kept[gone], silent[heir] = False, silent[heir] or silent[gone]
            self._merge(heir, gone)
        mixing, dead = mixing[:, kept], outlook.dead
        heirs = mixing @ ((masses * ~dead) @ mixing)
        buried = dead & (heirs > masses * outlook.discounts)
        fading[buried] = np.minimum(1, _INHERITANCE * heirs[buried] / masses[buried])
        return mixing, fading, float(lost)

    def _merge(self, heir: int, gone: int) -> None:
        self._masses[:, heir] += self._masses[:, gone]
        for roots, products in zip(self._roots, self._products, strict=True):
            roots[heir] = np.sqrt(roots[heir] ** 2 + roots[gone] ** 2)
            products[heir] = products[:, heir] = roots @ roots[heir]


def _entropy(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """What it takes to tell, for each of first + second counts, which of the two it is from."""
    first, second = first + TINY, second + TINY
    return first * np.log1p(second / first) + second * np.log1p(first / second)
