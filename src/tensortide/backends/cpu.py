"""Partials computed in this process, on its threads."""

import numpy as np

from tensortide.backends.dimension_tree import DimensionTree
from tensortide.backends.interface import Arrays, Reduction, Update
from tensortide.backends.layouts import Layout, lay_out
from tensortide.backends.passes import LeastSquaresUpdate, PosteriorUpdate
from tensortide.kernels.rows import lanes_of
from tensortide.tensor.entries import Block, Entries, gather_entries, group_by_slice

# A job has enough entries to repay handing it to a thread. In completion, each costs far more.
_ENTRIES_PER_JOB, _COST_IN_COMPLETION = 2**16, 4
_FEW_ENTRIES = 2**13


class HeldRows:
    """The part of a workspace that keeps each mode's rows and prior in this process's memory."""

    def __init__(self, order: int) -> None:
        nothing = np.empty((0, 0))
        self._rows = [nothing] * order
        self._priors = [nothing] * order

    def set_rows(self, mode: int, rows: np.ndarray, prior: np.ndarray | None = None) -> None:
        self._rows[mode] = rows
        if prior is not None:
            self._priors[mode] = prior

    def rows(self, mode: int) -> np.ndarray:
        return self._rows[mode]

    def as_arrays(self) -> Arrays | None:
        return None

    def _others(self, mode: int) -> tuple[np.ndarray, ...]:
        return (*self._rows[:mode], *self._rows[mode + 1 :])


class CpuWorkspace(HeldRows):
    def __init__(self, entries: Entries) -> None:
        super().__init__(len(entries.rows))
        self._entries = entries
        self._jobs = len(entries.values) // _ENTRIES_PER_JOB
        self._blocks: dict[int, Block] = {}
        self._layouts: dict[int, Layout] = {}
        self._tree: DimensionTree | None = None

    def set_rows(self, mode: int, rows: np.ndarray, prior: np.ndarray | None = None) -> None:
        super().set_rows(mode, rows, prior)
        if self._tree:
            self._tree.forget(mode)

    def sums(self, mode: int, reduction: Reduction) -> np.ndarray:
        others, own, jobs = self._others(mode), self._rows[mode], self._jobs_for(reduction)
        if jobs < 2:
            return reduction.reduce(self._block(mode), others, own)
        if isinstance(reduction, LeastSquaresUpdate):
            return self._dimension_tree().sums(mode, reduction, self._rows)
        return self._layout(mode, jobs).sums(reduction, others, own)

    def update(self, mode: int, update: Update) -> np.ndarray:
        others, own, prior = self._others(mode), self._rows[mode], self._priors[mode]
        if (jobs := self._jobs_for(update)) < 2:
            block = self._block(mode)
            return update.finish(block.slices, update.reduce(block, others, own), own, prior)
        if self._tree:
            self._tree.forget(mode)
        if isinstance(update, LeastSquaresUpdate):
            return self._dimension_tree().update(mode, update, self._rows, prior)
        return self._layout(mode, jobs).update(update, others, own, prior)

    def _jobs_for(self, reduction: Reduction) -> int:
        if type(reduction) is PosteriorUpdate:
            return _COST_IN_COMPLETION * len(self._entries.values) // _ENTRIES_PER_JOB
        return self._jobs

    def as_arrays(self) -> Arrays | None:
        if self._entries.nnz > _FEW_ENTRIES:
            return None
        modes, rows = range(len(self._rows)), tuple(self._rows)
        blocks = tuple([tuple(self._block(mode)) for mode in modes])
        return blocks, tuple(map(self._others, modes)), rows, tuple(self._priors), lanes_of(rows[0])

    def _block(self, mode: int) -> Block:
        if mode not in self._blocks:
            self._blocks[mode] = group_by_slice(self._entries, mode)
        return self._blocks[mode]

    def _layout(self, mode: int, jobs: int) -> Layout:
        if mode not in self._layouts:
            self._layouts[mode] = lay_out(self._entries, mode, jobs)
        return self._layouts[mode]

    def _dimension_tree(self) -> DimensionTree:
        self._tree = self._tree or DimensionTree(self._entries, self._jobs)
        return self._tree


class CpuBackend:
    gather = staticmethod(gather_entries)

    def open(self, entries: Entries) -> CpuWorkspace:
        return CpuWorkspace(entries)
