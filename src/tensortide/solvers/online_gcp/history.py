"""What holds the model to earlier time steps: a sample of their rows, and two terms over it."""

import math

import numpy as np

from tensortide.core.half_life import age_weight, total_weight
from tensortide.core.settings import GcpSettings, Settings
from tensortide.kernels import history, sampling
from tensortide.kernels.history import CROSS, SQUARE
from tensortide.kernels.losses import loss_code
from tensortide.kernels.rows import lanes_of, padded
from tensortide.solvers.ages import Ages
from tensortide.solvers.online_gcp.active_rows import ActiveRows, StoredTimeMode
from tensortide.solvers.online_gcp.descent import GcpBatch
from tensortide.solvers.online_gcp.objective import (
    gradient_samples_for,
    loss_samples_for,
    random_key,
)
from tensortide.state import State
from tensortide.state.schema.gcp import AGED_STEPS, RESERVOIR, STEPS, AgedSteps

_STEP, _CURVATURE, _POSITION, _ROW = 0, 1, 2, slice(3, None)
# A backfill counts for little beside the history, but its own time rows must still be learnt.
_MOST_OUTWEIGHED = 2.0**10


class Reservoir:
    """The history window: a uniform sample of all past time rows.

    Each has its time step, its position and its curvature (see `Initialiser.curvatures`).
    """

    def __init__(self, settings: Settings, state: State) -> None:
        self._gcp, self._state = settings.gcp or GcpSettings(), state
        self._half_life, self._seed = settings.half_life, settings.seed
        if not STEPS.exists(state):
            RESERVOIR.set(state, np.zeros((0, settings.rank + 3)))
            STEPS.set(state, 0)

    @property
    def steps(self) -> int:
        """How many time steps have been offered."""
        return STEPS.get(self._state)

    def follow_settings(self, time: StoredTimeMode, ages: Ages) -> None:
        """After a restart: cut the sample to its size, or fill it from the time rows held."""
        state, size, table = self._state, self._gcp.history_size, time.factor.table
        kept, rng = RESERVOIR.get(state), np.random.default_rng(self._seed)
        if len(kept) > size:
            RESERVOIR.set(state, rng.permutation(kept)[:size])
        elif len(kept) < min(size, self.steps):
            others = np.setdiff1d(np.flatnonzero(table.data[:, -1]) + table.first, kept[:, _STEP])
            steps = rng.permutation(others)[: size - len(kept)]
            parts = steps, time.curvatures(steps), ages.positions(steps), time.factor.rows(steps)
            RESERVOIR.set(state, np.vstack([kept, np.column_stack(parts)]))
        aged = AGED_STEPS.get(state, None)
        if not self._half_life:
            AGED_STEPS.remove(state)
        elif aged is None or aged.half_life != self._half_life:
            weight = total_weight(0, self.steps, self._half_life)
            AGED_STEPS.set(state, AgedSteps(self._half_life, weight))

    def memory_beside(self, lead: int) -> float:
        """The weight of all steps offered, in units of one that is `lead` after the newest."""
        if not self._half_life:
            return self.steps
        # The batch follows the newest step at no cost, as that step's weight spans up to it.
        age = max(lead - (lead > 0), -math.log2(_MOST_OUTWEIGHED) * self._half_life)
        return AGED_STEPS.get(self._state).weight * float(age_weight(age, self._half_life))

    def memory_without(self, weights: np.ndarray) -> float:
        """The weight of all steps offered but some, which have these age weights."""
        return max(self.memory_beside(0) - total_weight(0, 1, self._half_life) * weights.sum(), 0)

    def age(self, decay: float, weights: np.ndarray) -> None:
        """Time has passed, and brought steps with these age weights."""
        if self._half_life:
            added = total_weight(0, 1, self._half_life) * float(weights.sum())
            weight = self.memory_beside(0) * decay + added
            AGED_STEPS.set(self._state, AgedSteps(self._half_life, weight))

    def rows_before(self, step: int) -> np.ndarray:
        kept = RESERVOIR.get(self._state)
        return kept[kept[:, _STEP] < step, _ROW]

    def window(self, before: int, memory: float, position: int) -> np.ndarray:
        """Σ s_h w_h w_hᵀ over the rows before a step, which weigh `memory` at `position`."""
        kept, penalty = RESERVOIR.get(self._state), self._gcp.history_penalty
        kept = kept[kept[:, _STEP] < before]
        if penalty is None:
            penalty = kept[:, _CURVATURE] * memory / max(len(kept), 1)
        weights = penalty * self._gcp.history_decay ** np.maximum(position - kept[:, _POSITION], 1)
        return (kept[:, _ROW].T * weights) @ kept[:, _ROW]

    def rescale(self, scales: np.ndarray) -> None:
        RESERVOIR.set(self._state, RESERVOIR.get(self._state) * np.concatenate([(1, 1, 1), scales]))

    def clear(self) -> None:
        RESERVOIR.set(self._state, RESERVOIR.get(self._state)[:0].copy())
        STEPS.set(self._state, 0)
        self.age(0.0, np.empty(0))

    def resize(self, matrix: np.ndarray) -> None:
        kept = RESERVOIR.get(self._state)
        RESERVOIR.set(self._state, np.hstack([kept[:, : _ROW.start], kept[:, _ROW] @ matrix]))

    def offer(
        self,
        steps: np.ndarray,
        curvatures: np.ndarray,
        positions: np.ndarray,
        rows: np.ndarray,
        new: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Each `new` step may get a place. The others are brought up to date, if they have one."""
        kept, size = RESERVOIR.get(self._state), self._gcp.history_size
        records = np.column_stack([steps, curvatures, positions, rows])
        offered, room, earlier = records[new], size - len(kept), self.steps
        kept = np.concatenate([kept, offered[:room]])
        for number in range(room, len(offered)):
            place = rng.integers(earlier + number + 1)
            if place < size:
                kept[place] = offered[number]
        for record in records[~new]:
            kept[kept[:, _STEP] == record[_STEP]] = record
        RESERVOIR.set(self._state, kept)
        STEPS.set(self._state, earlier + len(offered))


class SquaredHistoryTerm:
    """The published term, ½ Σ_h s_h ‖[[w_h; Ā]] − [[w_h; A]]‖², with Ā as `active` is now.

    `window` is Σ s_h w_h w_hᵀ. A time row of the batch that was learnt before joins the window,
    with its weight in `time_weights`, and may move.
    """

    def __init__(
        self, active: ActiveRows, rank: int, window: np.ndarray, time_weights: np.ndarray
    ) -> None:
        self._active, self._rank = active, rank
        previous, weights = active.values.copy(), np.ones(len(active.values))
        weights[active.spans[-1]] = time_weights
        self._rows = active.values, previous, weights, active.bounds
        self._holds_time = bool(time_weights.any())

        width = previous.shape[1]
        self._fixed = np.zeros((active.order, width, width))
        self._fixed[-1, :rank, :rank] = window
        for mode, selection in enumerate(active.selections):
            if selection.size > len(selection.rows):
                rows = active.modes[mode]
                self._fixed[mode] = (rows.T * (selection.weights - 1)) @ rows
        self._grams = np.zeros((active.order, 2, width, width))
        self.moved(range(active.order))
        self._previous_norm = self._grams[:, SQUARE].prod(axis=0).sum()

    def moved(self, modes: range) -> None:
        if self._depends_on(modes) or len(modes) == self._active.order:
            history.refresh_grams(
                self._grams, modes.start, modes.stop, *self._rows, self._fixed, self._rank
            )

    def value(self) -> float:
        sums = self._grams.prod(axis=0).sum(axis=(1, 2))
        return float(self._previous_norm + sums[SQUARE] - 2 * sums[CROSS]) / 2

    def add_gradient(self, gradient: np.ndarray, modes: range) -> None:
        if self._depends_on(modes):
            history.add_history_gradient(
                gradient, modes.start, modes.stop, *self._rows, self._grams, self._rank
            )

    def _depends_on(self, modes: range) -> bool:
        return self._holds_time or modes.start < self._active.order - 1


class LossHistoryTerm:
    """Σ f(x̄, m) over past time rows, with x̄ the value that the model expected before the batch.

    Under a log link, the squared term holds a cell at m = −30 as firmly as one at m = 3. That stops
    the factors from learning, and still lets past predictions explode.

    The time rows `past` (count, rank) together weigh as much as `memory` time steps. No x̄ exceeds
    `largest`, the largest value that they can have had.
    """

    def __init__(
        self, settings: Settings, batch: GcpBatch, past: np.ndarray, memory: float, largest: float
    ) -> None:
        self._largest = largest
        self._loss, self._batch, self._memory = settings.loss, batch, memory
        self._ids = batch.active.values[: batch.active.bounds[-2]]
        self._rows = np.vstack([self._ids, padded(past, settings.dtype)])
        self._previous = tuple(np.split(self._rows.copy(), batch.active.bounds[1:-1]))
        self._code = loss_code(settings.loss)
        self._count = gradient_samples_for(batch.active, 0)
        self._loss_samples = self._draw(loss_samples_for(self._count))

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
    """For each time row, a cell with a high model value, found by coordinate ascent."""
    *ids, times = factors
    cells = [rng.integers(len(rows), size=len(times)) for rows in ids]
    for mode in 2 * list(range(len(ids))):
        others = [rows[cells[n]] for n, rows in enumerate(ids) if n != mode]
        cells[mode] = (math.prod(others, start=times) @ ids[mode].T).argmax(axis=1)
    return np.column_stack([*cells, np.arange(len(times))]).astype(np.uint32)
