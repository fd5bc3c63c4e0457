"""Ruling out most rows of a large factor before scoring it.

Rows fall into groups, and each group's largest and smallest entries bound the score of any of its
rows. Where a few ids are far more popular than the rest, few groups can hold one of the best.
"""

import numpy as np

from tensortide.core.selection import largest

_GROUP = 32
# Scoring scattered rows costs this many times as much as scoring them in order.
_GATHER_COST = 32
_ROUNDING = 1e-4


class Shortlist:
    """`columns` is (rank, rows). Row i is in group i mod the number of groups."""

    def __init__(self, columns: np.ndarray) -> None:
        self._columns, (rank, count) = columns, columns.shape
        self._groups = count // _GROUP
        grouped = columns[:, : _GROUP * self._groups].reshape(rank, _GROUP, self._groups)
        self._extremes = np.concatenate([grouped.max(axis=1), grouped.min(axis=1)])
        self._magnitudes = np.abs(self._extremes).max(axis=1, initial=0)

    def rows(self, query: np.ndarray, k: int, denied: np.ndarray) -> np.ndarray | None:
        """Sorted rows, none denied, among which are the best k; None if they would be too many."""
        most = self._groups // _GATHER_COST
        if k > most:
            return None
        weights = np.concatenate([np.maximum(query, 0), np.minimum(query, 0)])
        bounds = weights @ self._extremes
        promising = self._members(largest(bounds, min(most, 2 * k + len(denied))), denied)
        if len(promising) < k:
            return None
        floor = np.sort(query @ self._columns[:, promising])[-k]
        groups = np.flatnonzero(bounds >= floor - _ROUNDING * (np.abs(weights) @ self._magnitudes))
        return self._members(groups, denied) if len(groups) <= most else None

    def _members(self, groups: np.ndarray, denied: np.ndarray) -> np.ndarray:
        """With the last few rows, which are in no group."""
        members = np.arange(_GROUP)[:, None] * self._groups + np.sort(groups)
        rows = np.append(members, np.arange(_GROUP * self._groups, self._columns.shape[1]))
        return rows[np.isin(rows, denied, invert=True)]
