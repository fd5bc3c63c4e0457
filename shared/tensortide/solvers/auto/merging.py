"""Choosing which Poisson components to merge.

Merging two loses what their modes told about each other. For masses a and b that is about

    entropy(a, b) · (Σ (1 − overlap) − (1 − Π overlap)),

with sum and product over the modes. It is zero if they differ in one mode only.
"""

import numpy as np

from tensortide.kernels.allotment import TINY

# A dead component's history fades to this share of its heir, whose ids it would otherwise swamp.
# More than nothing, as its old cells must stay possible.
_INHERITANCE = 0.1


class Merger:
    def __init__(self, counts: list[np.ndarray], rests: np.ndarray) -> None:
        """For each mode, the counts of the touched rows and the sum of the other rows'."""
        self._roots = [np.sqrt(rows.T, order="C") for rows in counts]
        self._products = np.stack([roots @ roots.T for roots in self._roots])
        self._rests = rests.copy()

    def overlaps(self) -> np.ndarray:
        """Bhattacharyya coefficients (order, rank, rank), as if all rows were like the touched."""
        touched = self._products.diagonal(axis1=1, axis2=2) + TINY
        inside = touched / (touched + self._rests)
        shares = _geometric_means(inside) + _geometric_means(1 - inside)
        return self._products / _geometric_means(touched) * shares

    def merge_down(
        self, rank: int, discounts: np.ndarray, past: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Merge the cheapest pair until `rank` components are left. `past` is the history's masses.

        Returns which components (rows) make up each one left (column), the share of each one's
        history that remains, and what the history loses.
        """
        size = len(past)
        masses = self._products[-1].diagonal() + self._rests[-1] + TINY
        mixing, fading, kept, lost = np.eye(size), np.ones(size), np.ones(size, bool), 0.0
        # Among pairs that cost about the same, or next to nothing, the last go first.
        places = np.linspace(1, 0, size)
        tilt = places + places[:, None] / size
        for _ in range(size - rank):
            overlaps, worth = self.overlaps(), (masses * discounts) @ mixing
            distances = (1 - overlaps).sum(axis=0) - 1 + overlaps.prod(axis=0)
            costs = _entropy(worth[:, None], worth) * distances
            costs += tilt * (1e-3 * costs + 1e-8 * masses.sum())
            costs[~np.triu(np.outer(kept, kept), 1)] = np.inf
            heir, gone = divmod(int(costs.argmin()), size)
            lost += _entropy(*(past @ mixing[:, [heir, gone]])) * distances[heir, gone]
            mixing[:, heir] += mixing[:, gone]
            kept[gone] = False
            self._merge(heir, gone)
        mixing, dead = mixing[:, kept], discounts < 1
        heirs = mixing @ ((masses * ~dead) @ mixing)
        buried = dead & (heirs > 0)
        fading[buried] = np.minimum(1, _INHERITANCE * heirs[buried] / masses[buried])
        return mixing, fading, float(lost)

    def _merge(self, heir: int, gone: int) -> None:
        self._rests[:, heir] += self._rests[:, gone]
        for roots, products in zip(self._roots, self._products, strict=True):
            roots[heir] = np.sqrt(roots[heir] ** 2 + roots[gone] ** 2)
            products[heir] = products[:, heir] = roots @ roots[heir]


def _geometric_means(values: np.ndarray) -> np.ndarray:
    roots = np.sqrt(values)
    return roots[:, :, None] * roots[:, None, :]


def _entropy(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """What it takes to tell, for each of first + second counts, which of the two it is from."""
    first, second = first + TINY, second + TINY
    return first * np.log1p(second / first) + second * np.log1p(first / second)
