"""The solver "implicit": the ids' rows from their histories, and each time row from its step."""

import math
from functools import partial

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.backends.passes import ImplicitUpdate
from tensortide.core.settings import Settings
from tensortide.errors import InputError
from tensortide.kernels import dense
from tensortide.kernels.implicit import solve_rows
from tensortide.kernels.threads import spans
from tensortide.solvers.ages import Ages
from tensortide.solvers.implicit.history import HistoryWriter, StampedBatch
from tensortide.solvers.implicit.sweeps import CONFIDENCE, HistorySweeps, Schedule, take_due
from tensortide.solvers.interface import Progress
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.solvers.resizing import resize_factors
from tensortide.state import State
from tensortide.state.component_map import ComponentMap
from tensortide.state.schema.implicit import CELLS, GRAM, LOG, SLOTS, USED
from tensortide.state.schema.model import BATCHES, ORDER
from tensortide.tensor.entries import Block, Entries, gather_entries, number_slices
from tensortide.tensor.entry_functions import entry_function

_SWEEPS, _FIRST_SWEEPS = 2, 10
# Each slice's sums are a matrix, so a pass takes only so many of their elements at once.
_SUMS_AT_ONCE = 2**21
_TIME_RIDGE = 1e-3


class Implicit:
    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state, order = settings, state, ORDER.get(state)
        if order < 3:
            raise InputError('solver "implicit" needs two or more modes besides time')
        self._factors = [LazyFactor(state, n, settings.rank, settings.dtype) for n in range(order)]
        self._ages, self._histories = Ages(state, settings.half_life), []
        for mode in range(order - 1):
            keys = SLOTS.at(mode=mode), LOG.at(mode=mode), USED.at(mode=mode)
            # A model that starts over still has the parts of its earlier life.
            if not BATCHES.get(state):
                for key in keys:
                    key.remove(state)
                GRAM.at(mode=mode).set(state, np.zeros((self._factors[0].width,) * 2))
                CELLS.set(state, 0)
            others = [other for other in range(order - 1) if other != mode]
            self._histories.append(HistoryWriter(state, keys, mode, others))

    def fit(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> Progress:
        settings, state, rank = self.settings, self.state, self.settings.rank
        local, cells = entries.fetch(), CELLS.get(state) + entries.nnz
        with state.restored_on_error():
            due = self._record(local, shape)
            blocks, named = _numbered(due)
            rows = [factor.read(own) for factor, own in zip(self._factors, named, strict=False)]
            grams = [GRAM.at(mode=mode).get(state) for mode in range(len(due))]
            sweeps = HistorySweeps(blocks, rows, grams, cells)
            sweeps.start([block.slices for block in due], rank, settings.seed)
            usual = _SWEEPS if BATCHES.get(state) else _FIRST_SWEEPS
            for _ in range(settings.max_iters or usual):
                sweeps.sweep(entries.block_solver or partial(_run_on, backend))
            changes = [(due[n].slices, rows[n][block.slices]) for n, block in enumerate(blocks)]
            steps, explained = self._fit_steps(entries, changes, sweeps.grams, backend)

        changes.append((entries.rows[-1], steps))
        for factor, size, change in zip(self._factors, shape, changes, strict=True):
            factor.advance(size, np.eye(factor.width), *change, np.ones(factor.width))
        for mode, gram in enumerate(sweeps.grams):
            GRAM.at(mode=mode).set(state, gram)
        CELLS.set(state, cells)
        empty_loss = float(_confidences(local).sum(dtype=np.float64))
        loss = max(empty_loss - explained, 0.0)
        return Progress([loss], 1 - math.sqrt(loss / empty_loss) if empty_loss else 1.0)

    def retire(self, first: int) -> None:
        self._factors[-1].drop_before(first)

    def erase(self, mode: int, rows: np.ndarray) -> None:
        state, factor, gram = self.state, self._factors[mode], GRAM.at(mode=mode)
        newest = self._ages.now(self._factors[-1].table.size)
        for history in self._histories:
            history.erase(mode, rows, 0, newest)
        gram.set(state, gram.get(state) - dense.gram(factor.read(rows), factor.width))
        factor.erase(rows)

    def resize(self, rank: int) -> ComponentMap:
        """As for a new row, a new component starts at random in every mode but the first."""
        state, settings = self.state, self.settings
        components = resize_factors(self._factors, rank, nonnegative=False)
        rng = np.random.default_rng([settings.seed, BATCHES.get(state)])
        self._factors[-1].remix(components.matrices[-1])
        for mode, factor in enumerate(self._factors[:-1]):
            usual = math.sqrt(max(GRAM.at(mode=mode).get(state).trace(), 0) / settings.rank) or 1.0
            factor.remix(components.matrices[mode], rng.standard_normal if mode else None)
            resized = LazyFactor(state, mode, rank, settings.dtype)
            resized.rescale(np.where(components.sources < 0, usual, 1.0))
            rows = resized.read(np.arange(resized.table.size))
            GRAM.at(mode=mode).set(state, dense.gram(rows, resized.width))
        return components

    def _record(self, entries: Entries, shape: tuple[int, ...]) -> list[Block]:
        """Add to the histories, and return what is to be solved in each mode."""
        positive = entries._replace(values=np.maximum(entries.values, 0).astype(np.float32))
        newest, half_life = self._ages.now(shape[-1]), float(self.settings.half_life or math.inf)
        stamped = StampedBatch.of(positive, self._ages.positions(entries.rows[-1]), newest)
        schedule, due = Schedule(newest, half_life, False, math.inf), []
        for history, rows, size in zip(self._histories, entries.rows, shape, strict=False):
            history.add(stamped, size)
            due.append(take_due(history, rows, schedule))
        return due

    def _fit_steps(
        self,
        entries: Batch,
        changes: list[tuple[np.ndarray, np.ndarray]],
        grams: list[np.ndarray],
        backend: Backend,
    ) -> tuple[np.ndarray, float]:
        """The batch's time rows, and by how much they lower its loss from that of zeros."""
        time, gram = len(self._histories), np.multiply.reduce(grams)
        gram.flat[:: len(gram) + 1] += _TIME_RIDGE * gram.trace() / self.settings.rank + 1e-12
        workspace = entries.revalued(_confidences).open(backend)
        for mode, touched in enumerate(entries.rows):
            rows = self._factors[mode].read(touched)
            if mode < time:
                solved, values = changes[mode]
                rows[touched.searchsorted(solved)] = values
            workspace.set_rows(mode, rows)
        sums, steps = workspace.sums(time, ImplicitUpdate(gram)), rows.copy()
        targets = sums[:, -len(gram) :].copy()
        # A step's earlier entries are gone, so late ones move it from where those left it.
        sums[:, -len(gram) :] += steps @ gram
        solve_rows(gram, np.arange(len(steps)), sums, steps)
        return steps, float(np.vdot(targets, steps))


def _numbered(blocks: list[Block]) -> tuple[list[Block], list[np.ndarray]]:
    """The same blocks, indexing only each mode's rows that take part, and those rows."""
    renamed, named = [], []
    for mode, block in enumerate(blocks):
        columns = [b.indices[:, mode - (mode > n)] for n, b in enumerate(blocks) if n != mode]
        rows = np.concatenate([*columns, block.slices])
        if len(rows):
            (rows,), places = number_slices(rows[:, None])
            for column in columns:
                column[:], places = places[: len(column), 0], places[len(column) :]
        renamed.append(block._replace(slices=rows.searchsorted(block.slices)))
        named.append(rows)
    return renamed, named


@entry_function
def _confidences(entries: Entries) -> np.ndarray:
    return CONFIDENCE * np.sqrt(np.maximum(entries.values, 0))


def _run_on(
    backend: Backend,
    update: ImplicitUpdate,
    block: Block,
    others: tuple[np.ndarray, ...],
    own: np.ndarray,
) -> float:
    """A `BlockSolver` that computes on the backend."""
    summary = 0.0
    for piece in spans(len(block.slices), max(1, _SUMS_AT_ONCE // update.gram.size)):
        starts, stops = block.starts[piece], block.stops[piece]
        held = slice(starts[0], stops[-1])
        coords = np.column_stack([block.slices[piece].repeat(stops - starts), block.indices[held]])
        entries = gather_entries(coords, block.values[held], "sum", own.dtype)
        workspace = backend.open(entries)
        for mode, (factor, rows) in enumerate(zip((own, *others), entries.rows, strict=True)):
            workspace.set_rows(mode, factor.take(rows, axis=0))
        summary += float(workspace.update(0, update)[0])
        own[block.slices[piece]] = workspace.rows(0)
    return summary
