"""Stratified and semi-stratified estimates of Σ f(x, m) over a batch, and of its gradient."""

import numpy as np

from tensortide.backends.interface import Backend
from tensortide.backends.passes import SampledEntries
from tensortide.core.losses import LOSSES
from tensortide.core.settings import GcpSettings, Settings
from tensortide.kernels import sampling
from tensortide.kernels.losses import loss_code
from tensortide.kernels.rows import lanes_of
from tensortide.solvers.online_gcp.active_rows import ActiveRows
from tensortide.tensor.entries import Entries

_FEWEST_SAMPLES, _MANY_SAMPLES = 1000, 2**16
_SAMPLES_PER_ROW = 4
_ENTRIES_PER_SAMPLE = 32
_SAMPLES_PER_CELL = 16
_LOSS_SAMPLES_PER_SAMPLE = 10


class Sampler:
    """The backend samples the entries. Zeros need no data, so they are drawn here.

    A time slice that is not `fresh` was learnt before. With missing="zero" its cells hold what the
    model expected of them, and its entries add to that, as semi-stratified ones add to zeros.
    """

    def __init__(
        self,
        settings: Settings,
        entries: Entries,
        active: ActiveRows,
        fresh: np.ndarray,
        backend: Backend,
        rng: np.random.Generator,
    ) -> None:
        gcp = settings.gcp or GcpSettings()
        self._active, self._rng, self._fresh = active, rng, fresh
        self._loss_name, self._loss = settings.loss, loss_code(settings.loss)
        count, size = len(entries.values), len(fresh) * active.slice_size
        is_late = settings.missing == "zero" and not fresh.all()
        has_zeros = is_late or (settings.missing == "zero" and size != count)
        self._less_zero = is_late or (has_zeros and gcp.sampling == "semi-stratified")
        self._zeros = size if self._less_zero else (size - count) * has_zeros
        stratified = has_zeros and not self._less_zero
        self._avoided = sampling.cell_set(entries.cells[: count * stratified])
        self._previous = tuple(rows.copy() for rows in active.modes) if is_late else ()
        if is_late and LOSSES[settings.loss].domain == "binary":
            values = entries.values * (1 - self._held(entries.cells))
            entries = entries._replace(values=values.astype(entries.values.dtype))
        self._workspace = backend.open(entries)
        self.moved(range(active.order))

        usual = usual_samples(active, count)
        self._gradient_share = min(1.0, (gcp.gradient_nonzeros or usual) / count)
        self._gradient_zeros = gcp.gradient_zeros or usual
        # Losses are compared with one another, so they all use the same sample.
        loss_share = min(1.0, (gcp.loss_nonzeros or loss_samples(usual)) / count)
        self._loss_entries = self._entries(False, loss_share)
        self._loss_cells = self._draw(gcp.loss_zeros or loss_samples(usual))

    def moved(self, modes: range) -> None:
        """To be called when these modes' rows have changed."""
        for mode in modes:
            touched = self._active.selections[mode].touched
            self._workspace.set_rows(mode, self._active.modes[mode][:touched])

    def losses(self) -> np.ndarray:
        """The loss of each time slice."""
        active = self._active
        losses = self._workspace.sums(active.order - 1, self._loss_entries)[:, 0].copy()
        rows = active.values, active.bounds, lanes_of(active.values)
        sampling.add_cell_losses(losses, *self._loss_cells, *rows, self._loss)
        return losses

    def add_gradient(self, gradient: np.ndarray, modes: range) -> None:
        active = self._active
        entries = self._entries(True, self._gradient_share)
        for mode in modes:
            sums, start = self._workspace.sums(mode, entries), active.spans[mode].start
            gradient[start : start + len(sums)] += sums
        cells = self._draw(self._gradient_zeros)
        rows = active.values, active.bounds, lanes_of(active.values)
        sampling.add_cell_gradients(gradient, modes.start, modes.stop, *cells, *rows, self._loss)

    def _entries(self, gradient: bool, share: float) -> SampledEntries:
        return SampledEntries(gradient, self._loss, self._less_zero, share, random_key(self._rng))

    def _draw(self, count: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Cells, the values that they are taken to hold, and the weight of each."""
        wanted, key = count if self._zeros else 0, random_key(self._rng)
        cells = sampling.draw_cells(
            wanted, self._active.strata, len(self._fresh), self._avoided, key
        )
        return cells, self._held(cells), self._zeros / max(len(cells), 1)

    def _held(self, cells: np.ndarray) -> np.ndarray:
        """What these cells held before the batch."""
        if not self._previous:
            return np.zeros(len(cells))
        expected = self._active.expected(self._loss_name, self._previous, cells)
        return np.where(self._fresh[cells[:, -1]], 0, expected)


def usual_samples(active: ActiveRows, entries: int) -> int:
    """Per stratum and gradient. ADAM's step costs about as much, and a tiny tensor needs few."""
    rows = len(active.values)
    for_rows = max(rows, min(_SAMPLES_PER_ROW * rows, _MANY_SAMPLES))
    count = max(_FEWEST_SAMPLES, for_rows, entries // _ENTRIES_PER_SAMPLE)
    return int(min(count, _SAMPLES_PER_CELL * active.slice_size * len(active.modes[-1])))


def loss_samples(gradient_samples: int) -> int:
    return max(gradient_samples, _LOSS_SAMPLES_PER_SAMPLE * min(gradient_samples, _MANY_SAMPLES))


def random_key(rng: np.random.Generator) -> int:
    return int(rng.random() * 2**53)
