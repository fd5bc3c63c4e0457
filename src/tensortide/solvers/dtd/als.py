"""DTD's alternating least squares on one batch, in the notation of `kernels.least_squares`."""

import math
from functools import cache

import numpy as np

from tensortide.backends.interface import Backend
from tensortide.backends.passes import LeastSquaresUpdate
from tensortide.core.settings import Settings
from tensortide.errors import DivergedError
from tensortide.kernels import least_squares
from tensortide.kernels.least_squares import OLD, TRANSFORM
from tensortide.kernels.mttkrp import model_values
from tensortide.kernels.rows import lanes_of
from tensortide.solvers.interface import Progress
from tensortide.tensor.entries import Entries


@cache
def _identity(width: int) -> np.ndarray:
    return np.eye(width)


class Als:
    """The rows that a batch touches, on their way from `starts` to the solution."""

    def __init__(
        self,
        settings: Settings,
        entries: Entries,
        starts: list[tuple[np.ndarray, np.ndarray]],
        grams: np.ndarray,
        order: list[int],
        backend: Backend,
    ) -> None:
        """`starts` has each mode's first rows and its Ã for the old ones among them."""
        self.entries, self.grams, self.order = entries, grams, order
        self.rank, self.forgetting = settings.rank, settings.forgetting
        self.shrinkage = 0.0
        self.priors = [prior for _, prior in starts]
        self.steps = [_identity(grams.shape[2])] * len(grams)
        """Each mode's T, which takes its untouched rows along."""
        weighted, self._data_norm, late_overlap = self._weigh_late()
        history = least_squares.squared_norm(grams, OLD)
        self._empty_loss = self.forgetting * history + self._data_norm + late_overlap
        self.workspace = backend.open(weighted)
        for mode, (rows, prior) in enumerate(starts):
            self.workspace.set_rows(mode, rows, prior)

    def converge(self, sweeps: int, tolerance: float) -> Progress:
        """Sweep until the loss changes by less than `tolerance` times ‖Δ‖²."""
        losses: list[float] = []
        for _ in range(sweeps):
            losses.append(self._sweep())
            if len(losses) > 1 and abs(losses[-2] - losses[-1]) < tolerance * self._data_norm:
                break
        fit = 1 - math.sqrt(losses[-1] / self._data_norm) if self._data_norm else 1.0
        return Progress(losses, fit)

    def _sweep(self) -> float:
        grams, rank = self.grams, self.rank
        for mode in self.order:
            has_new = len(self.priors[mode]) < len(self.entries.rows[mode])
            plan = least_squares.plan_update(
                grams, mode, rank, self.forgetting, self.shrinkage, has_new
            )
            summary = self.workspace.update(mode, LeastSquaresUpdate(plan, rank))
            least_squares.record_update(grams, mode, rank, plan, summary)
            self.steps[mode] = plan[TRANSFORM]
        loss = self._empty_loss + least_squares.changing_loss(grams, self.forgetting, summary)
        if not math.isfinite(loss):
            raise DivergedError(f"the batch's values overflow {self.entries.values.dtype}")
        return max(0.0, loss)

    def _weigh_late(self) -> tuple[Entries, float, float]:
        """Entries with those in the old box times μ; their weighted ‖Δ‖²; and 2μ⟨Δ, [[Ã]]⟩."""
        entries, priors, forgetting = self.entries, self.priors, self.forgetting
        values = entries.values
        data_norm = float(np.einsum("i,i", values, values, dtype=np.float64))
        if not len(priors[-1]):
            return entries, data_norm, 0.0
        late = (entries.cells < [len(prior) for prior in priors]).all(axis=1)
        late_values = values[late].astype(np.float64)
        known = model_values(entries.cells[late], tuple(priors), lanes_of(priors[0]))
        weighted = values.copy()
        weighted[late] *= forgetting
        data_norm -= (1 - forgetting) * np.square(late_values).sum()
        overlap = 2 * forgetting * (late_values * known).sum()
        return entries._replace(values=weighted), float(data_norm), float(overlap)
