"""Starting rows and step sizes, all relative to the data so that they suit any scale."""

import math

import numpy as np

from tensortide.core.losses import LOSSES
from tensortide.core.settings import Settings
from tensortide.kernels.losses import EPSILON, curvature, loss_code, model_value
from tensortide.kernels.mttkrp import model_values
from tensortide.kernels.rows import lanes_of
from tensortide.solvers.online_gcp.active_rows import ActiveRows
from tensortide.tensor.entries import Entries

# Of a typical entry. At exactly 0, one gradient of x / ε would stall ADAM for thousands of steps.
_FLOOR = 1e-3
# How far a time row may be expected to go: in levels under a log link, and in odds of each 1.
_LOG_RANGE, _ODDS_RANGE = 2.0, 100.0
# A tensor of a few cells has a low level, but still needs room for a probability near 1.
_LEAST_LOG_RANGE = 10.0


class Initialiser:
    """Works from the best constant model of each of a batch's time slices."""

    def __init__(self, settings: Settings, entries: Entries, active: ActiveRows) -> None:
        self._settings, self._entries, self._active = settings, entries, active
        self._rank, self._loss = settings.rank, loss_code(settings.loss)
        self._properties = LOSSES[settings.loss]
        self.logarithmic = self._properties.logarithmic
        self._size = active.slice_size

        times, values = entries.cells[:, -1], entries.values.astype(np.float64)
        cells = np.bincount(times) if settings.missing == "unknown" else self._size
        self._density = cells / self._size
        if self._properties.domain == "real":
            self._constants = np.sqrt(np.bincount(times, values * values) / cells)
        else:
            sums = np.bincount(times, values)
            # Means of exactly 0 or 1 would have infinite model values.
            sums = np.maximum(sums, 0.5) if self.logarithmic else sums
            sums = np.minimum(sums, cells - 0.5) if self._properties.domain == "binary" else sums
            self._constants = np.array([model_value(self._loss, mean) for mean in sums / cells])
        magnitudes = np.abs(self._constants) + self.logarithmic
        self.levels = magnitudes * math.sqrt(self._size)
        """For each time slice, about the norm of the best constant model."""

    def draw_rows(self, rng: np.random.Generator) -> None:
        """Random rows for a first batch, whose model has about the right mean."""
        *spatial, time = (rows[:, : self._rank] for rows in self._active.modes)
        for mode, rows in enumerate(spatial):
            if self.logarithmic:
                rows[:] = rng.uniform(-1, 1, rows.shape)
                rows[:, 0] = 1
            else:
                rows[:] = rng.uniform(0.1, 1, rows.shape) * self._relative_sizes(mode)[:, None]
            rows /= np.linalg.norm(rows, axis=0)
        time[:] = rng.uniform(0.5, 1, time.shape)
        if self.logarithmic:
            time *= 0.1 * math.sqrt(self._size / self._rank)
            time[:, 0] = self._constants * math.sqrt(self._size)
        elif self._properties.domain == "real":
            time *= self.levels[:, None] / self._rank
        else:
            means = np.prod([rows.mean(axis=0, dtype=np.float64) for rows in spatial], axis=0)
            time *= (self._constants / (time @ means))[:, None]

    def start_time_rows(self, new: np.ndarray, previous: np.ndarray, previous_level: float) -> None:
        """Start the `new` time rows from the previous one, scaled to their own level."""
        time, levels = self._active.modes[-1][:, : self._rank], self.levels[new, None]
        if self.logarithmic:
            time[new] = previous
        elif previous_level and previous.any():
            time[new] = previous * (levels / previous_level)
        else:
            time[new] = levels / self._rank

    def step_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """For each active row, the size to which its steps are relative, and its floor."""
        active = self._active
        squares = np.einsum("ij,ij->i", active.values, active.values, dtype=np.float64) / self._rank
        typical = np.empty(len(squares))
        for span, selection in zip(active.spans[:-1], active.selections, strict=False):
            typical[span] = active.weights[span] @ squares[span] / selection.size
        typical[active.spans[-1]] = (self.levels / self._rank) ** 2
        bounded = self._properties.nonnegative
        floors = _FLOOR * np.sqrt(typical) if bounded else np.full(len(typical), -np.inf)
        return np.sqrt(np.maximum(squares, typical)), floors

    def time_penalties(self) -> np.ndarray:
        """A weak ν for each time slice. Without one, the losses that are least at an infinite m
        would let a row grow in every step, until it overflows."""
        if self.logarithmic:
            return self._rank / ((_LOG_RANGE * self.levels) ** 2 + _LEAST_LOG_RANGE**2)
        if self._properties.link == "odds":
            ones = np.bincount(self._entries.cells[:, -1], self._entries.values) + 1
            return self._rank * self._density / (_ODDS_RANGE**2 * ones)
        return np.zeros(len(self.levels))

    def curvatures(self) -> np.ndarray:
        """For each time slice, an s at which ½ s ‖ΔM‖² is about what a change ΔM of the present
        model would add to its loss; 0 where the model has nothing to lose."""
        entries, typical = self._entries, self._constants
        if self._properties.nonnegative:
            # The curvature falls with m, so it is taken where the model has its mass.
            rows, times = tuple(self._active.modes), entries.cells[:, -1]
            logs = np.log(model_values(entries.cells, rows, lanes_of(rows[0])) + EPSILON)
            masses = np.maximum(np.bincount(times, entries.values), np.finfo(float).tiny)
            typical = np.exp(np.bincount(times, entries.values * logs) / masses)
        return (
            np.array([curvature(self._loss, m) for m in typical])
            * self._density
            * (self.levels > 0)
        )

    def _relative_sizes(self, mode: int) -> np.ndarray:
        """How large each slice's values are, relative to those of the largest."""
        slices, rows = self._entries.cells[:, mode], len(self._active.modes[mode])
        cells = np.bincount(slices) if self._settings.missing == "unknown" else 1
        sums = np.bincount(slices, np.abs(self._entries.values)) / cells
        # Once all ids of another mode have been erased, even a first batch leaves rows untouched.
        return np.maximum(np.pad(sums, (0, rows - len(sums))) / (sums.max() or 1), _FLOOR)
