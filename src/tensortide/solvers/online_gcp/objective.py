"""What OnlineGCP minimises for one batch, and its sampled estimates:

Σ f(x, m) + history + (λ/2) Σ_k ‖A_k‖² + (ν/2) ‖w‖²
"""

from typing import Protocol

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
    """Stratified or semi-stratified estimates of Σ f(x, m) over a batch, and of its gradient.

    The backend samples the entries. Zeros need no data, so they are drawn here.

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

        usual = gradient_samples_for(active, count)
        self._gradient_share = min(1.0, (gcp.gradient_nonzeros or usual) / count)
        self._gradient_zeros = gcp.gradient_zeros or usual
        # Losses are compared with one another, so they all use the same sample.
        loss_share = min(1.0, (gcp.loss_nonzeros or loss_samples_for(usual)) / count)
        self._loss_entries = self._entries(False, loss_share)
        self._loss_cells = self._draw(gcp.loss_zeros or loss_samples_for(usual))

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


def gradient_samples_for(active: ActiveRows, entries: int) -> int:
    """Per stratum and gradient. ADAM's step costs about as much, and a tiny tensor needs few."""
    rows = len(active.values)
    for_rows = max(rows, min(_SAMPLES_PER_ROW * rows, _MANY_SAMPLES))
    count = max(_FEWEST_SAMPLES, for_rows, entries // _ENTRIES_PER_SAMPLE)
    return int(min(count, _SAMPLES_PER_CELL * active.slice_size * len(active.modes[-1])))


def loss_samples_for(gradient_samples: int) -> int:
    return max(gradient_samples, _LOSS_SAMPLES_PER_SAMPLE * min(gradient_samples, _MANY_SAMPLES))


def random_key(rng: np.random.Generator) -> int:
    return int(rng.random() * 2**53)


class ObjectiveTerm(Protocol):
    """A function of the active rows, beside the batch's loss."""

    def moved(self, modes: range) -> None:
        """To be called when these modes' rows have changed."""

    def value(self) -> float: ...

    def add_gradient(self, gradient: np.ndarray, modes: range) -> None:
        """`gradient` has a row for every active row."""


class Ridge:
    """Half the squared norm of each row, times its penalty."""

    def __init__(self, active: ActiveRows, penalties: np.ndarray) -> None:
        self._active, self._penalties = active, penalties[:, None]

    def moved(self, modes: range) -> None:
        pass

    def value(self) -> float:
        return float((self._penalties * self._active.values * self._active.values).sum()) / 2

    def add_gradient(self, gradient: np.ndarray, modes: range) -> None:
        span = self._active.span(modes)
        gradient[span] += self._penalties[span] * self._active.values[span]


class ComponentRidge:
    """½ Σ_t ν_t ‖w_t‖², with w as it would be if all other columns had norm 1.

    A plain penalty on w alone is escaped by moving its scale into the other factors.
    """

    def __init__(self, active: ActiveRows, penalties: np.ndarray) -> None:
        self._active = active
        self._squares = np.empty((active.order, active.values.shape[1]))
        self._weights = np.append(active.weights[: active.bounds[-2]], penalties)
        self.moved(range(active.order))

    def moved(self, modes: range) -> None:
        for mode in modes:
            squares = np.square(self._active.modes[mode], dtype=float)
            self._squares[mode] = self._weights[self._active.spans[mode]] @ squares + 1e-20

    def value(self) -> float:
        return float(self._squares.prod(axis=0).sum()) / 2

    def add_gradient(self, gradient: np.ndarray, modes: range) -> None:
        others = self._squares.prod(axis=0) / self._squares
        for mode in modes:
            span = self._active.spans[mode]
            gradient[span] += self._weights[span, None] * others[mode] * self._active.modes[mode]


class Objective:
    def __init__(self, active: ActiveRows, sampler: Sampler, terms: list[ObjectiveTerm]) -> None:
        self.active, self._sampler, self._terms = active, sampler, terms
        self._gradient = np.empty(active.values.shape)

    def moved(self, modes: range) -> None:
        """To be called when these modes' rows have changed."""
        self._sampler.moved(modes)
        for term in self._terms:
            term.moved(modes)

    def value(self) -> tuple[float, np.ndarray]:
        """The estimated objective, and Σ f(x, m) of each time slice."""
        losses = self._sampler.losses()
        return float(losses.sum()) + sum(term.value() for term in self._terms), losses

    def gradient(self, modes: range) -> np.ndarray:
        """A new estimate for the rows of these modes, which lasts until the next call."""
        gradient = self._gradient[self.active.span(modes)]
        gradient[:] = 0
        self._sampler.add_gradient(self._gradient, modes)
        for term in self._terms:
            term.add_gradient(self._gradient, modes)
        return gradient
