"""Partials computed in this process, on its threads."""

import numpy as np

from tensortide.backends.interface import Reduction, Update
from tensortide.backends.parts import join_sums, join_update, reduce_part, update_part
from tensortide.kernels.threads import in_parallel, spans
from tensortide.tensor.entries import Block, Entries, gather_entries, group_by_slice
from tensortide.tensor.partitioning import Part, partition

# A job has enough entries to repay handing it to a thread. Each holds the GIL for a moment, so
# there are no more jobs than keep many threads busy, unless their sums would not stay in cache.
_ENTRIES_PER_JOB = 2**16
_ENOUGH_JOBS = 128
_SLICES_PER_JOB = 2**12
# A tile has a piece of every slice, and the pieces' sums are added on one thread.
_ENTRIES_PER_PIECE, _FEWEST_TILES = 256, 8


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

    def _others(self, mode: int) -> tuple[np.ndarray, ...]:
        return (*self._rows[:mode], *self._rows[mode + 1 :])


class CpuWorkspace(HeldRows):
    def __init__(self, entries: Entries) -> None:
        super().__init__(len(entries.rows))
        self._entries = entries
        self._jobs = len(entries.values) // _ENTRIES_PER_JOB
        self._blocks: dict[int, Block] = {}
        self._parts: dict[int, list[Part]] = {}

    def sums(self, mode: int, reduction: Reduction) -> np.ndarray:
        others, own = self._others(mode), self._rows[mode]
        if self._jobs < 2:
            return reduction.reduce(self._block(mode), others, own)
        parts = self._partition(mode)
        shares = in_parallel(lambda part: reduce_part(reduction, part, others, own), parts)
        return join_sums(parts, shares, len(own))

    def update(self, mode: int, update: Update) -> np.ndarray:
        others, own, prior = self._others(mode), self._rows[mode], self._priors[mode]
        if self._jobs < 2:
            block = self._block(mode)
            return update.finish(block.slices, update.reduce(block, others, own), own, prior)
        parts = self._partition(mode)
        shares = in_parallel(lambda part: update_part(update, part, others, own, prior), parts)
        return join_update(update, parts, shares, own, prior)

    def _block(self, mode: int) -> Block:
        if mode not in self._blocks:
            self._blocks[mode] = group_by_slice(self._entries, mode)
        return self._blocks[mode]

    def _partition(self, mode: int) -> list[Part]:
        if mode not in self._parts:
            slices = len(self._entries.rows[mode])
            jobs = min(self._jobs, max(_ENOUGH_JOBS, slices // _SLICES_PER_JOB))
            tiles = min(jobs, self._entries.nnz // (slices * _ENTRIES_PER_PIECE))
            if mode and tiles >= _FEWEST_TILES:
                self._parts[mode] = self._tiles(mode, tiles)
            else:
                # GTP keeps neighbouring slices together, which prefetching relies on.
                self._parts[mode] = partition(self._block(mode), jobs, "gtp")
        return self._parts[mode]

    def _tiles(self, mode: int, count: int) -> list[Part]:
        """Runs of the sorted entries, each of which reads few rows of the first mode."""

        def tile(span: slice) -> Part:
            pieces = group_by_slice(self._entries.select(span), mode, alone=True)
            return Part(pieces._replace(slices=pieces.slices[:0]), pieces)

        return in_parallel(tile, spans(self._entries.nnz, -(-self._entries.nnz // count)))


class CpuBackend:
    gather = staticmethod(gather_entries)

    def open(self, entries: Entries) -> CpuWorkspace:
        return CpuWorkspace(entries)
