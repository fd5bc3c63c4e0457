"""DTD, the streaming least-squares decomposition of DisMASTD. Every mode may grow.

With previous factors Ã, old rows A⁰ and the batch Δ, it minimises

    μ ‖[[Ã]] + Δ − [[A⁰]]‖² inside the old box  +  ‖Δ − [[A]]‖² outside it.
"""

import math
from dataclasses import dataclass

import numpy as np

from tensortide.entries import Block, Entries
from tensortide.errors import DivergedError
from tensortide.kernels import least_squares
from tensortide.kernels.dense import gram
from tensortide.kernels.least_squares import ALL, OLD, TRANSFORM, UNTOUCHED
from tensortide.kernels.mttkrp import model_values, mttkrp
from tensortide.kernels.random import fill_uniform
from tensortide.kernels.rows import lanes_of
from tensortide.partials.interface import Backend, Workspace
from tensortide.partials.steps import step
from tensortide.settings import Settings
from tensortide.solvers.gram_factor import GramFactor
from tensortide.solvers.interface import Progress
from tensortide.state import State


@step
@dataclass
class LeastSquaresUpdate:
    """The MTTKRP, the rows that it gives and their Grams."""

    plan: np.ndarray
    rank: int

    def reduce(self, block: Block, others: tuple[np.ndarray, ...], own: np.ndarray) -> np.ndarray:
        sums = np.empty((len(block.slices), own.shape[1]))
        mttkrp(*block[1:], others, lanes_of(own), sums)
        return sums

    def finish(
        self, slices: np.ndarray, sums: np.ndarray, own: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        return least_squares.solve_rows(self.plan, self.rank, slices, sums, own, prior)


class Dtd:
    """Leaves every column but time's with norm 1."""

    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state = settings, state
        order = state.meta["order"]
        self.factors = [GramFactor(state, n, settings.rank, settings.dtype) for n in range(order)]

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        grams = np.empty((len(shape), 4, self.factors[0].width, self.factors[0].width))
        starts = [self._start(n, touched, grams[n]) for n, touched in enumerate(entries.rows)]
        entries, data_norm, late_overlap = self._weigh_late(entries, [p for _, p in starts])
        workspace = backend.open(entries)
        for mode, (rows, prior) in enumerate(starts):
            workspace.set_rows(mode, rows, prior)

        history = self.settings.forgetting * grams[:, OLD].prod(axis=0).sum()
        has_new = [len(prior) < len(rows) for rows, prior in starts]
        losses, steps = self._sweep(workspace, grams, has_new, data_norm)
        losses = [max(0.0, history + data_norm + late_overlap + loss) for loss in losses]
        self._keep(entries, shape, workspace, grams, steps)
        return Progress(losses, 1 - math.sqrt(losses[-1] / data_norm) if data_norm else 1.0)

    def retire(self, first: int) -> None:
        self.factors[-1].drop_before(first)

    def _start(
        self, mode: int, touched: np.ndarray, grams: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A mode's starting rows and its Ã for the touched rows. Fills in its `grams`."""
        factor, rank = self.factors[mode], self.settings.rank
        grams[:UNTOUCHED] = previous = factor.gram
        rows, grams[UNTOUCHED] = factor.split(touched)
        old_count = int(touched.searchsorted(factor.table.size))
        prior, new = rows[:old_count].copy(), rows[old_count:]
        if len(new):
            scales = start_scales(previous.diagonal()[:rank], factor.table.size, len(new))
            fill_uniform(new, scales, self.settings.seed, self.state.meta["batches"], mode)
            grams[ALL] += gram(new, rank)
        return rows, prior

    def _weigh_late(
        self, entries: Entries, priors: list[np.ndarray]
    ) -> tuple[Entries, float, float]:
        """Entries with those in the old box times μ; their weighted ‖Δ‖²; and 2μ⟨Δ, [[Ã]]⟩."""
        values, forgetting = entries.values, self.settings.forgetting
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

    def _sweep(
        self, workspace: Workspace, grams: np.ndarray, has_new: list[bool], data_norm: float
    ) -> tuple[list[float], dict[int, np.ndarray]]:
        """The changing part of the loss after each sweep, and each mode's last T."""
        settings = self.settings
        rank, forgetting = settings.rank, settings.forgetting
        tolerance = data_norm * (1e-4 if settings.tol is None else settings.tol)
        order = mode_order(grams[:, OLD], rank, self.factors[-1].table.size)
        losses: list[float] = []
        steps = {}
        for _ in range(settings.max_iters or 10):
            for mode in order:
                plan = least_squares.plan_update(grams, mode, rank, forgetting, has_new[mode])
                summary = workspace.update(mode, LeastSquaresUpdate(plan, rank))
                least_squares.record_update(grams, mode, rank, plan, summary)
                steps[mode] = plan[TRANSFORM]
            losses.append(least_squares.changing_loss(grams, forgetting, summary))
            if not math.isfinite(losses[-1]):
                raise DivergedError(f"the batch's values overflow {settings.dtype}")
            if len(losses) > 1 and abs(losses[-2] - losses[-1]) < tolerance:
                break
        return losses, steps

    def _keep(
        self,
        entries: Entries,
        shape: tuple[int, ...],
        workspace: Workspace,
        grams: np.ndarray,
        steps: dict[int, np.ndarray],
    ) -> None:
        solved = [workspace.rows(mode) for mode in range(len(shape))]
        scales = least_squares.normalising_scales(grams)
        for n, factor in enumerate(self.factors):
            rows = entries.rows[n]
            factor.rejoin(shape[n], steps[n], rows, solved[n], scales[n], grams[n, UNTOUCHED])


def mode_order(grams: np.ndarray, rank: int, time_rows: int) -> list[int]:
    """Time goes first, as its new rows are the worst guess. But while the history cannot fill the
    rank, it goes last: only its random start can then separate the components."""
    time = len(grams) - 1
    if time_rows >= rank and grams.diagonal(axis1=1, axis2=2)[:, :rank].min() > 0:
        return [time, *range(time)]
    return [*range(time), time]


def start_scales(squared_norms: np.ndarray, old_rows: int, new_rows: int) -> np.ndarray:
    """Per column, the size of a random new row: that of the old rows, where there are any."""
    typical = np.sqrt(np.maximum(squared_norms, 0) / max(old_rows, 1))
    return np.where(typical > 0, typical, new_rows**-0.5)
