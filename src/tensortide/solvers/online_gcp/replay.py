"""A history term in the loss's own measure: Σ f(x̄, m) over past time rows, with x̄ the value that
the model expected before the batch.

Under a log link, ‖[[Ā]] − [[A]]‖² holds a cell at m = −30 as firmly as one at m = 3. That stops the
factors from learning, and still lets past predictions explode.
"""

import math

import numpy as np

from tensortide.core.settings import Settings
from tensortide.kernels import sampling
from tensortide.kernels.losses import loss_code
from tensortide.kernels.rows import lanes_of, padded
from tensortide.solvers.online_gcp.batch import Batch
from tensortide.solvers.online_gcp.sampler import loss_samples, random_key, usual_samples


class Replay:
    """The time rows `past` (count, rank) together weigh as much as `memory` time steps. No x̄
    exceeds `largest`, the largest value that they can have had."""

    def __init__(
        self, settings: Settings, batch: Batch, past: np.ndarray, memory: float, largest: float
    ) -> None:
        self._largest = largest
        self._loss, self._batch, self._memory = settings.loss, batch, memory
        self._ids = batch.active.values[: batch.active.bounds[-2]]
        self._rows = np.vstack([self._ids, padded(past, settings.dtype)])
        self._previous = tuple(np.split(self._rows.copy(), batch.active.bounds[1:-1]))
        self._code = loss_code(settings.loss)
        self._count = usual_samples(batch.active, 0)
        self._loss_samples = self._draw(loss_samples(self._count))

    def moved(self, modes: range) -> None:
        if modes.start == 0:
            self._rows[: len(self._ids)] = self._ids

    def value(self) -> float:
        losses = np.zeros(len(self._previous[-1]))
        rows, bounds = self._rows, self._batch.active.bounds
        for sample in self._loss_samples:
            sampling.add_cell_losses(losses, *sample, rows, bounds, lanes_of(rows), self._code)
        return float(losses.sum())

    def add_gradient(self, gradient: np.ndarray, modes: range) -> None:
        if modes.start == 0:
            rows, bounds = self._rows, self._batch.active.bounds
            for sample in self._draw(self._count):
                sampling.add_cell_gradients(
                    gradient, 0, len(bounds) - 2, *sample, rows, bounds, lanes_of(rows), self._code
                )

    def _draw(self, count: int) -> list[tuple[np.ndarray, np.ndarray, float]]:
        """Cells, their x̄ and their weight.

        Half of the term is over all ids, and half over those of the batch's entries, where the
        model moves most. Each past step's peak is added, as no random draw would find it.
        """
        active, entries, rng = self._batch.active, self._batch.entries, self._batch.rng
        times, nothing = len(self._previous[-1]), np.zeros(1, np.uint64)
        anywhere = sampling.draw_cells(count, active.strata, times, nothing, random_key(rng))
        nearby = entries.cells.take(rng.integers(len(entries.cells), size=count), axis=0)
        nearby[:, -1] = anywhere[:, -1]
        samples = (
            (anywhere, active.slice_size / (2 * count)),
            (nearby, len(entries.cells) / len(entries.rows[-1]) / (2 * count)),
            (peak_cells(np.split(self._rows, active.bounds[1:-1]), rng), 1 / times),
        )
        return [(cells, self._expected(cells), self._memory * weight) for cells, weight in samples]

    def _expected(self, cells: np.ndarray) -> np.ndarray:
        expected = self._batch.active.expected(self._loss, self._previous, cells)
        return np.minimum(expected, self._largest)


def peak_cells(factors: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """For each time row, a cell with a high model value, reached by climbing a mode at a time."""
    *ids, times = factors
    cells = [rng.integers(len(rows), size=len(times)) for rows in ids]
    for mode in 2 * list(range(len(ids))):
        others = [rows[cells[n]] for n, rows in enumerate(ids) if n != mode]
        cells[mode] = (math.prod(others, start=times) @ ids[mode].T).argmax(axis=1)
    return np.column_stack([*cells, np.arange(len(times))]).astype(np.uint32)
