"""The history window: a uniform sample of all past time rows."""

import math

import numpy as np

from tensortide.settings import GcpSettings, Settings
from tensortide.state import State

_STEP, _STIFFNESS, _ROW = 0, 1, slice(2, None)


class Reservoir:
    """Keeps, with each row, its time step and its stiffness (see `Guesses.stiffness`)."""

    def __init__(self, settings: Settings, state: State) -> None:
        self._gcp, self._state = settings.gcp or GcpSettings(), state
        self._rank, self._half_life = settings.rank, settings.half_life
        if "gcp/reservoir" not in state.arrays:
            self.clear()

    @property
    def steps(self) -> int:
        """How many time steps have been offered."""
        return int(self._state.meta["gcp/steps"])

    @property
    def memory(self) -> float:
        """How many time steps the window speaks for."""
        return min(self.steps, (self._half_life or math.inf) / math.log(2))

    def clear(self) -> None:
        self._state.arrays["gcp/reservoir"] = np.zeros((0, self._rank + 2))
        self._state.meta["gcp/steps"] = 0

    def window(self, now: int) -> np.ndarray:
        """Σ s_h w_h w_hᵀ."""
        kept, penalty = self._state.arrays["gcp/reservoir"], self._gcp.history_penalty
        if penalty is None:
            penalty = kept[:, _STIFFNESS] * self.memory / max(len(kept), 1)
        weights = penalty * self._gcp.history_decay ** (now - kept[:, _STEP])
        return (kept[:, _ROW].T * weights) @ kept[:, _ROW]

    def rescale(self, scales: np.ndarray) -> None:
        arrays = self._state.arrays
        arrays["gcp/reservoir"] = arrays["gcp/reservoir"] * np.concatenate([(1, 1), scales])

    def offer(
        self, steps: np.ndarray, stiffness: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> None:
        kept, size = self._state.arrays["gcp/reservoir"], self._gcp.history_size
        offered = np.column_stack([steps, stiffness, rows])
        room = size - len(kept)
        kept = np.concatenate([kept, offered[:room]])
        for number in range(room, len(offered)):
            place = rng.integers(self.steps + number + 1)
            if place < size:
                kept[place] = offered[number]
        self._state.arrays["gcp/reservoir"] = kept
        self._state.meta["gcp/steps"] += len(offered)
