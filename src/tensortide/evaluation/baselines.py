"""What the earlier windows held, and the baselines that predict from it."""

from collections.abc import Sequence

import numpy as np

from tensortide.core.settings import Missing
from tensortide.tensor.entries import Entries

# An id's bias is shrunk as if it had this many further values at the mean.
_SHRINKAGE = 3
# Odd, so that cells which differ in one mode never share a key.
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=16, dtype=np.uint64) * 2 + 1


def cell_keys(ids: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of ids."""
    return ids.astype(np.uint64) @ _MULTIPLIERS[: ids.shape[1]]


class Baselines:
    """Told of all windows at the start, it only knows those that it has been given to `add`.

    A cell here is one id of each mode, without the time.
    """

    def __init__(self, windows: Sequence[Entries], missing: Missing) -> None:
        self.missing = missing
        ids = np.vstack([entries.coords()[:, :-1].astype(np.uint32) for entries in windows])
        self._keys, firsts = np.unique(cell_keys(ids), return_index=True)
        # Cells are numbered as they appear, so that those known are the first.
        self._numbers = np.argsort(np.argsort(firsts))
        self._cells = ids[np.sort(firsts)]
        self._sums, self._counts, self._lasts, self._last_steps = np.zeros((4, len(firsts) + 1))
        self._id_counts = [np.zeros(size + 1) for size in ids.max(axis=0).tolist()]
        self._biases = [np.zeros_like(counts) for counts in self._id_counts]
        self._known = self._steps = self._entries = 0
        self._total = 0.0
        self.shape = np.zeros(ids.shape[1], np.int64)

    @property
    def cells(self) -> np.ndarray:
        """Those that have had an entry."""
        return self._cells[: self._known]

    def has_seen(self, ids: np.ndarray) -> np.ndarray:
        return self._find(ids) < self._known

    def popularity(self, mode: int) -> np.ndarray:
        """Each known id's share of the entries."""
        return self._id_counts[mode][: self.shape[mode]] / self._entries

    def add(self, entries: Entries) -> None:
        ids, values = entries.coords()[:, :-1], entries.values.astype(np.float64)
        self._steps += 1
        self._entries += len(values)
        self._total += values.sum()
        self.shape = np.maximum(self.shape, ids.max(axis=0) + 1)
        numbers = self._find(ids)
        self._known = max(self._known, numbers.max() + 1)
        self._sums[numbers] += values
        self._counts[numbers] += 1
        self._lasts[numbers], self._last_steps[numbers] = values, self._steps
        for mode, (counts, biases) in enumerate(zip(self._id_counts, self._biases, strict=True)):
            rows, slices = entries.rows[mode], entries.cells[:, mode]
            counts[rows] += np.bincount(slices)
            misses = np.bincount(slices, values - self._with_biases(ids))
            biases[rows] += misses / (counts[rows] + _SHRINKAGE)

    def baselines(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """By name, a prediction for these cells in the next window."""
        numbers = self._find(ids)
        sums, counts, lasts = self._sums[numbers], self._counts[numbers], self._lasts[numbers]
        if self.missing == "unknown":
            mean, by_id = self._total / self._entries, self._with_biases(ids)
            by_cell, last = (sums + by_id) / (counts + 1), np.where(counts > 0, lasts, by_id)
        else:
            total = self._total / self._steps
            mean = total / self.shape.prod(dtype=np.float64)
            shares = [self.popularity(mode)[column] for mode, column in enumerate(ids.T)]
            by_id = total * np.prod(shares, axis=0)
            by_cell = (sums + by_id) / (self._steps + 1)
            last = lasts * (self._last_steps[numbers] == self._steps)
        means = np.full(len(ids), mean)
        return {"mean": means, "id means": by_id, "cell mean": by_cell, "last value": last}

    def _with_biases(self, ids: np.ndarray) -> np.ndarray:
        biases = [bias[column] for bias, column in zip(self._biases, ids.T, strict=True)]
        return self._total / self._entries + np.sum(biases, axis=0)

    def _find(self, ids: np.ndarray) -> np.ndarray:
        """Each cell's number. Those of no window share the last."""
        keys = cell_keys(ids)
        places = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        return np.where(self._keys[places] == keys, self._numbers[places], len(self._keys))
