"""The history window: a uniform sample of all past time rows."""

import math

import numpy as np

from tensortide.core.settings import GcpSettings, Settings
from tensortide.state import State

_STEP, _STIFFNESS, _ROW = 0, 1, slice(2, None)


class Reservoir:
    """Keeps, with each row, its time step and its stiffness (see `Guesses.stiffness`)."""

    def __init__(self, settings: Settings, state: State) -> None:
        self._gcp, self._state = settings.gcp or GcpSettings(), state
        self._half_life = settings.half_life
        state.arrays.setdefault("gcp/reservoir", np.zeros((0, settings.rank + 2)))
        state.meta.setdefault("gcp/steps", 0)

    @property
    def steps(self) -> int:
        """How many time steps have been offered."""
        return int(self._state.meta["gcp/steps"])

    def memory(self, skipped: int = 0) -> float:
        """The weight, in time steps, of all that were offered but the `skipped` newest."""
        if self._half_life is None:
            return self.steps - skipped
        rate = math.log(2) / self._half_life
        return -math.exp(-rate * skipped) * math.expm1(rate * (skipped - self.steps)) / rate

    def rows_before(self, step: int) -> np.ndarray:
        kept = self._state.arrays["gcp/reservoir"]
        return kept[kept[:, _STEP] < step, _ROW]

    def window(self, before: int, skipped: int) -> np.ndarray:
        """Σ s_h w_h w_hᵀ over the rows before a step, which leaves out the `skipped` newest."""
        kept, penalty = self._state.arrays["gcp/reservoir"], self._gcp.history_penalty
        kept = kept[kept[:, _STEP] < before]
        if penalty is None:
            penalty = kept[:, _STIFFNESS] * self.memory(skipped) / max(len(kept), 1)
        weights = penalty * self._gcp.history_decay ** (before - kept[:, _STEP])
        return (kept[:, _ROW].T * weights) @ kept[:, _ROW]

    def rescale(self, scales: np.ndarray) -> None:
        arrays = self._state.arrays
        arrays["gcp/reservoir"] = arrays["gcp/reservoir"] * np.concatenate([(1, 1), scales])

    def offer(
        self,
        steps: np.ndarray,
        stiffness: np.ndarray,
        rows: np.ndarray,
        new: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Each `new` step may get a place. The others are brought up to date, if they have one."""
        kept, size = self._state.arrays["gcp/reservoir"], self._gcp.history_size
        records = np.column_stack([steps, stiffness, rows])
        offered, room = records[new], size - len(kept)
        kept = np.concatenate([kept, offered[:room]])
        for number in range(room, len(offered)):
            place = rng.integers(self.steps + number + 1)
            if place < size:
                kept[place] = offered[number]
        for record in records[~new]:
            kept[kept[:, _STEP] == record[_STEP]] = record
        self._state.arrays["gcp/reservoir"] = kept
        self._state.meta["gcp/steps"] += len(offered)
