"""Baselines that repeat what a cell was at the same point of earlier cycles."""

from collections.abc import Sequence

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.evaluation.baselines import cell_keys
from tensortide.forecast.cycles import cycles_of
from tensortide.tensor.entries import Entries


class SeasonalBaselines:
    """Told of all windows, oldest first. For each, it only looks at earlier ones."""

    def __init__(self, calendar: Calendar, starts: list[int], windows: Sequence[Entries]) -> None:
        self._cycles, self._positions = cycles_of(calendar), calendar.positions(np.array(starts))
        self._windows = dict(zip(self._positions.tolist(), windows, strict=True))
        unscored = self._positions[len(starts) // 2] - self._positions[0]
        self._cycles_passed = sum(length <= unscored for length in self._cycles.lengths)

    def baselines(self, step: int, ids: np.ndarray, absent: np.ndarray) -> dict[str, np.ndarray]:
        """By name, a prediction for these cells in a window. `absent` stands in for no entry."""
        keys, result = cell_keys(ids), {}
        lags = self._cycles.lags(self._positions[step : step + 1])[:3, :, 0]
        for name, positions in zip(self._cycles.names[: self._cycles_passed], lags.T, strict=False):
            known = positions[positions >= self._positions[0]].tolist()
            values = [self._values(position, keys, absent) for position in known] or [absent]
            result[f"{name} before"] = values[0]
            result[f"median of 3, {name} apart"] = np.median(values, axis=0)
        return result

    def _values(self, position: int, keys: np.ndarray, absent: np.ndarray) -> np.ndarray:
        if (entries := self._windows.get(position)) is None:
            return absent
        known = cell_keys(entries.coords()[:, :-1])
        order = known.argsort()
        places = order[np.minimum(known[order].searchsorted(keys), len(known) - 1)]
        return np.where(known[places] == keys, entries.values[places], absent)
