"""DTD, the streaming least-squares decomposition of DisMASTD. Every mode may grow.

With previous factors Ã, old rows A⁰ and the batch Δ, it minimises

    μ ‖[[Ã]] + Δ − [[A⁰]]‖² inside the old box  +  ‖Δ − [[A]]‖² outside it.
"""

import math
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.backends.passes import LeastSquaresUpdate
from tensortide.backends.summaries import (
    sum_of_squares,
    weighted_by_step,
)
from tensortide.core.settings import Settings
from tensortide.errors import DivergedError
from tensortide.kernels import least_squares
from tensortide.kernels.blas import one_blas_thread
from tensortide.kernels.dense import HIGH_RANK, gram
from tensortide.kernels.least_squares import ALL, OLD, TRANSFORM, UNTOUCHED, normalising_scales
from tensortide.kernels.mttkrp import model_values
from tensortide.kernels.random import fill_uniform
from tensortide.kernels.rows import lanes_of
from tensortide.solvers.dtd.gram_factor import GramFactor
from tensortide.solvers.interface import Progress
from tensortide.solvers.resizing import projected, raised
from tensortide.state import State
from tensortide.state.component_map import ComponentMap
from tensortide.state.schema.model import BATCHES, FIRST_TIME_ROW, ORDER
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import BySlice, by_mode, entry_function

# Below this norm of the batch and the history, products of two values come near float32's end.
_SMALLEST_NORM = 1e-10


# Of a component's squared norm. With less left after an erasure, it goes too.
_LEAST_SHARE_OF_OTHERS = 1e-3


@cache
def _identity(width: int) -> np.ndarray:
    return np.eye(width)


class Start(NamedTuple):
    """Of one mode's touched rows."""

    rows: np.ndarray
    prior: np.ndarray
    """Ã, for those that the factor holds."""
    is_new: np.ndarray | None = None
    """A mask, if new ids have taken erased rows. Otherwise the new rows are those with no prior."""


class Als:
    """Alternating least squares on one batch's rows, in the terms of `kernels.least_squares`."""

    def __init__(
        self,
        settings: Settings,
        entries: Batch,
        starts: list[Start],
        grams: np.ndarray,
        order: list[int],
        backend: Backend,
    ) -> None:
        self.entries, self.grams, self.order = entries, grams, order
        self.rank, self.forgetting = settings.rank, settings.forgetting
        self.shrinkage = 0.0
        self.priors = [start.prior for start in starts]
        self._is_new = [start.is_new for start in starts]
        self._has_old = [
            len(prior) > 0 or bool(np.count_nonzero(grams[mode, UNTOUCHED]))
            for mode, prior in enumerate(self.priors)
        ]
        self.steps = [_identity(grams.shape[2])] * len(grams)
        """Each mode's T, which takes its untouched rows along."""
        weighted, self._data_norm, late_overlap = self._weigh_late()
        history = least_squares.squared_norm(grams, OLD)
        self.unit = 1.0
        """Entries and time rows are counted in this, until `leave_unit`."""
        if 0 < (norm := math.sqrt(max(history, 0) + self._data_norm)) < _SMALLEST_NORM:
            self._enter_unit(2.0 ** max(round(math.log2(norm)), -120), *starts[-1][:2])
            weighted, self._data_norm, late_overlap = self._weigh_late()
            history = least_squares.squared_norm(grams, OLD)
        self._empty_loss = self.forgetting * history + self._data_norm + late_overlap
        self.workspace = weighted.open(backend)
        for mode, (rows, prior, _) in enumerate(starts):
            self.workspace.set_rows(mode, rows, prior)

    def converge(self, sweeps: int, tolerance: float) -> Progress:
        """Sweep until the loss changes by less than `tolerance` times ‖Δ‖²."""
        losses: list[float] = []
        with one_blas_thread() if self.rank > HIGH_RANK else nullcontext():
            for _ in range(sweeps):
                losses.append(self._sweep())
                if len(losses) > 1 and abs(losses[-2] - losses[-1]) < tolerance * self._data_norm:
                    break
        fit = 1 - math.sqrt(losses[-1] / self._data_norm) if self._data_norm else 1.0
        return Progress([loss * self.unit**2 for loss in losses], fit)

    def leave_unit(self) -> None:
        """Give the time rows and their Grams the scale of the data again. No sweep may follow."""
        if self.unit != 1:
            self.workspace.rows(len(self.grams) - 1)[:] *= self.unit
            self.grams[-1] *= self.unit**2

    def _enter_unit(self, unit: float, rows: np.ndarray, prior: np.ndarray) -> None:
        self.unit, grams = unit, self.grams[-1]
        self.entries = weighted_by_step(self.entries, np.full(len(rows), 1 / unit))
        # Random starts in a column without history are not on the scale of the data.
        rows[:, grams[OLD].diagonal() > 0] /= unit
        prior /= unit
        grams /= unit**2
        grams[ALL] = grams[UNTOUCHED] + gram(rows, self.rank)

    def _sweep(self) -> float:
        grams, rank = self.grams, self.rank
        for mode in self.order:
            is_new = self._is_new[mode]
            has_new = is_new is not None or len(self.priors[mode]) < len(self.entries.rows[mode])
            has_old = self._has_old[mode]
            plan = least_squares.plan_update(
                grams, mode, rank, self.forgetting, self.shrinkage, has_old, has_new
            )
            update = LeastSquaresUpdate(plan, rank)
            if is_new is None:
                summary = self.workspace.update(mode, update)
            else:
                summary = self._update_apart(mode, update, is_new)
            least_squares.record_update(grams, mode, rank, has_old, plan, summary)
            self.steps[mode] = plan[TRANSFORM]
        loss = self._empty_loss + least_squares.changing_loss(grams, self.forgetting, summary)
        if not math.isfinite(loss):
            raise DivergedError(f"the batch's values overflow {self.entries.dtype}")
        return max(0.0, loss)

    def _update_apart(
        self, mode: int, update: LeastSquaresUpdate, is_new: np.ndarray
    ) -> np.ndarray:
        """The update takes the old rows to come first, so it is finished here in that order."""
        sums, rows = self.workspace.sums(mode, update), self.workspace.rows(mode)
        order = is_new.argsort(kind="stable")
        solved, prior = rows[order], self.priors[mode][np.flatnonzero(~is_new)]
        summary = update.finish(np.arange(len(order)), sums[order], solved, prior)
        rows[order] = solved
        self.workspace.set_rows(mode, rows)
        return summary

    def old_and_new(self, mode: int) -> tuple[np.ndarray | slice, np.ndarray | slice]:
        """Which of the mode's rows are."""
        is_new, old = self._is_new[mode], len(self.priors[mode])
        return (slice(old), slice(old, None)) if is_new is None else (~is_new, is_new)

    def _weigh_late(self) -> tuple[Batch, float, float]:
        """Entries with those in the old box times μ; their weighted ‖Δ‖²; and 2μ⟨Δ, [[Ã]]⟩."""
        entries, forgetting = self.entries, self.forgetting
        if not len(self.priors[-1]):
            return entries, entries.add_up(sum_of_squares), 0.0
        box = by_mode(
            np.ones(len(prior), bool) if is_new is None else ~is_new[: len(prior)]
            for prior, is_new in zip(self.priors, self._is_new, strict=True)
        )
        data_norm, late_norm, overlap = entries.add_up(_late_sums, by_mode(self.priors), box)
        weighted = entries.revalued(_weigh_late_values, box, forgetting)
        return weighted, data_norm - (1 - forgetting) * late_norm, 2 * forgetting * overlap


@entry_function
def _late_sums(
    entries: Entries, priors: list[BySlice], box: list[BySlice]
) -> tuple[float, float, float]:
    """‖Δ‖², that of the entries in the old box, and their ⟨Δ, [[Ã]]⟩."""
    late, rows = entries.select(_is_late(entries, box)), tuple(p.values for p in priors)
    known = model_values(late.cells, rows, lanes_of(rows[0]))
    return sum_of_squares(entries), sum_of_squares(late), float((late.values * known).sum())


@entry_function
def _weigh_late_values(entries: Entries, box: list[BySlice], weight: float) -> np.ndarray:
    return np.where(_is_late(entries, box), entries.values * weight, entries.values)


def _is_late(entries: Entries, box: list[BySlice]) -> np.ndarray:
    late = np.ones(entries.nnz, bool)
    for mode, known in box:
        if not known.all():
            late &= np.append(known, False).take(entries.cells[:, mode], mode="clip")
        elif len(known) < len(entries.rows[mode]):
            late &= entries.cells[:, mode] < len(known)
    return late


class Dtd:
    """Leaves every column but time's with norm 1."""

    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state = settings, state
        order = ORDER.get(state)
        self.factors = [GramFactor(state, n, settings.rank, settings.dtype) for n in range(order)]

    def fit(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> Progress:
        settings = self.settings
        starts, grams = self.start(entries)
        order = mode_order(
            grams[:, OLD],
            settings.rank,
            self.factors[-1].table.size - FIRST_TIME_ROW.get(self.state, 0),
        )
        als = Als(settings, entries, starts, grams, order, backend)
        tolerance = 1e-4 if settings.tol is None else settings.tol
        progress = als.converge(settings.max_iters or 10, tolerance)
        als.leave_unit()
        self.keep(als, shape, normalising_scales(grams))
        return progress

    def retire(self, first: int) -> None:
        self.factors[-1].drop_before(first)

    def erase(self, mode: int, rows: np.ndarray) -> None:
        self.erase_into_time(mode, rows)

    def erase_into_time(self, mode: int, rows: np.ndarray) -> np.ndarray:
        """Returns the scales that time's columns took, so that the mode's have norm 1 again."""
        factor, rank = self.factors[mode], self.settings.rank
        before = factor.gram.diagonal()[:rank]
        factor.erase(rows)
        # Such a component's other columns are a record of what these ids did.
        theirs = factor.gram.diagonal()[:rank] < _LEAST_SHARE_OF_OTHERS * before
        if theirs.any():
            self.remix(
                ComponentMap.selecting(
                    np.where(theirs, -1, np.arange(rank)), rank, len(self.factors)
                )
            )
        squares = factor.gram.diagonal()[:rank]
        norms = np.sqrt(np.where(squares > 0, squares, 1))
        factor.rescale(1 / norms)
        self.factors[-1].rescale(norms)
        return norms * ~theirs

    def resize(self, rank: int, time_gram: np.ndarray | None = None) -> ComponentMap:
        """`time_gram` weighs the past, if not every step is to count alike."""
        old, (*ids, time) = self.settings.rank, (factor.gram for factor in self.factors)
        grams = [gram[:old, :old] for gram in (*ids, time if time_gram is None else time_gram)]
        components = raised(old, rank, len(grams)) if rank > old else projected(grams, rank)
        self.remix(components)
        return components

    def remix(self, components: ComponentMap) -> None:
        """A new component has random ids, from which its time rows can start, and no past."""
        rng = np.random.default_rng([self.settings.seed, BATCHES.get(self.state)])
        for factor, matrix in zip(self.factors, components.matrices, strict=True):
            factor.remix(matrix, None if factor is self.factors[-1] else rng.random)

    def start(self, entries: Batch) -> tuple[list[Start], np.ndarray]:
        """The `starts` and `grams` of `Als`."""
        width = self.factors[0].width
        grams = np.empty((len(self.factors), 4, width, width))
        return [self._start(n, touched, grams[n]) for n, touched in enumerate(entries.rows)], grams

    def keep(self, als: Als, shape: tuple[int, ...], scales: np.ndarray) -> None:
        for n, factor in enumerate(self.factors):
            touched, solved = als.entries.rows[n], als.workspace.rows(n)
            untouched = als.grams[n, UNTOUCHED]
            factor.rejoin(shape[n], als.steps[n], touched, solved, scales[n], untouched)

    def _start(self, mode: int, touched: np.ndarray, grams: np.ndarray) -> Start:
        """Fills in the mode's `grams`."""
        factor, rank = self.factors[mode], self.settings.rank
        grams[:UNTOUCHED] = previous = factor.gram
        rows, grams[UNTOUCHED] = factor.split(touched)
        old_count = int(touched.searchsorted(factor.table.size))
        prior, new, is_new = rows[:old_count].copy(), rows[old_count:], None
        if factor.has_erased and (unwritten := factor.unwritten(touched))[:old_count].any():
            new, is_new = rows[unwritten], unwritten
        if len(new):
            scales = start_scales(previous.diagonal()[:rank], factor.table.size, len(new))
            fill_uniform(new, scales, self.settings.seed, BATCHES.get(self.state), mode)
            grams[ALL] += gram(new, rank)
        if is_new is not None:
            rows[is_new] = new
        return Start(rows, prior, is_new)


def mode_order(grams: np.ndarray, rank: int, time_rows: int) -> list[int]:
    """Time goes first, as its new rows are the worst guess. But while the history cannot fill the
    rank, it goes last: only its random start can then separate the components."""
    time = len(grams) - 1
    if time_rows >= rank and grams.diagonal(axis1=1, axis2=2)[:, :rank].min() > 0:
        return [time, *range(time)]
    return [*range(time), time]


def start_scales(squared_norms: np.ndarray, old_rows: int, new_rows: int) -> np.ndarray:
    """Per column, the size of a random new row: that of the old rows, where there are any."""
    # Plain floats, as numpy's overhead on so few would show in a small window.
    rows, unknown = max(old_rows, 1), new_rows**-0.5
    squares = squared_norms.tolist()
    return np.array([math.sqrt(max(square, 0) / rows) or unknown for square in squares])
