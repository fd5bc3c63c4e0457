"""Stratified and semi-stratified estimates of Σ f(x, m) over a batch, and of its gradient."""

from dataclasses import dataclass

import numpy as np

from tensortide.entries import Block, Entries
from tensortide.kernels import sampling
from tensortide.kernels.losses import loss_code
from tensortide.kernels.rows import lanes_of
from tensortide.partials.interface import Backend
from tensortide.partials.steps import step
from tensortide.settings import GcpSettings, Settings
from tensortide.solvers.gcp.active_rows import ActiveRows

_FEWEST_SAMPLES = 1000
_SAMPLES_PER_ROW = 4
_ENTRIES_PER_SAMPLE = 32
_LOSS_SAMPLES_PER_GRADIENT_SAMPLE = 10


@step
@dataclass
class SampledEntries:
    """The gradient, or else the loss, from a share of each slice's entries."""

    gradient: bool
    loss: int
    less_zero: bool
    """Take off what a zero in the same cell would give."""
    share: float
    key: int

    def reduce(self, block: Block, others: tuple[np.ndarray, ...], own: np.ndarray) -> np.ndarray:
        kernel = sampling.entry_gradients if self.gradient else sampling.entry_losses
        rows = own if len(own) == len(block.slices) else own[block.slices]
        return kernel(
            *block[1:], others, rows, lanes_of(own), self.loss, self.less_zero, self.share, self.key
        )


class Sampler:
    """The backend samples the entries. Zeros need no data, so they are drawn here.

    Only the time slices marked `fresh` have zeros. Entries of the others add to what was learnt
    before, which is what the semi-stratified correction expresses.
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
        self._active, self._rng, self._loss = active, rng, loss_code(settings.loss)
        self._workspace = backend.open(entries)
        self.moved(range(active.order))

        count, spatial = len(entries.values), active.selections[:-1]
        self._times = np.flatnonzero(fresh)
        self._strata = np.array([(s.touched, len(s.rows) - s.touched, s.size) for s in spatial])
        size = len(self._times) * active.slice_size
        has_zeros = settings.missing == "zero" and (size != count or not fresh.all())
        self._less_zero = has_zeros and (gcp.sampling == "semi-stratified" or not fresh.all())
        self._zeros = size if self._less_zero else (size - count) * has_zeros
        stratified = has_zeros and not self._less_zero
        self._avoided = sampling.cell_set(entries.cells[: count * stratified])

        usual = max(
            _FEWEST_SAMPLES, _SAMPLES_PER_ROW * len(active.values), count // _ENTRIES_PER_SAMPLE
        )
        usual_zeros = int(min(usual, 16 * max(size, 1)))
        more = _LOSS_SAMPLES_PER_GRADIENT_SAMPLE
        self._gradient_share = min(1.0, (gcp.gradient_nonzeros or usual) / count)
        self._gradient_zeros = gcp.gradient_zeros or usual_zeros
        # Losses are compared with one another, so they all use the same sample.
        loss_share = min(1.0, (gcp.loss_nonzeros or more * usual) / count)
        self._loss_entries = self._entries(False, loss_share)
        self._loss_cells = self._draw(gcp.loss_zeros or more * usual_zeros)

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
        sampling.add_zero_losses(losses, *self._loss_cells, *rows, self._loss)
        return losses

    def add_gradient(self, gradient: np.ndarray, modes: range) -> None:
        active = self._active
        entries = self._entries(True, self._gradient_share)
        for mode in modes:
            sums, start = self._workspace.sums(mode, entries), active.spans[mode].start
            gradient[start : start + len(sums)] += sums
        cells = self._draw(self._gradient_zeros)
        rows = active.values, active.bounds, lanes_of(active.values)
        sampling.add_zero_gradients(gradient, modes.start, modes.stop, *cells, *rows, self._loss)

    def _entries(self, gradient: bool, share: float) -> SampledEntries:
        return SampledEntries(gradient, self._loss, self._less_zero, share, self._key())

    def _draw(self, count: int) -> tuple[np.ndarray, float]:
        """Cells to be taken as zero, and the weight of each."""
        wanted = count if self._zeros else 0
        cells = sampling.draw_cells(wanted, self._strata, self._times, self._avoided, self._key())
        return cells, self._zeros / max(len(cells), 1)

    def _key(self) -> int:
        return int(self._rng.random() * 2**53)
