"""Solving rows afresh, once, from entries that are already grouped and belong to no batch."""

from collections.abc import Callable

import numpy as np

from tensortide.backends.interface import Update
from tensortide.kernels.threads import in_parallel, spans
from tensortide.tensor.entries import Block

# A slice's sums may be a whole matrix, and should stay in the processor's cache.
_SLICES_AT_ONCE, _SLICES_PER_JOB = 32, 256

BlockSolver = Callable[[Update, Block, tuple[np.ndarray, ...], np.ndarray], float]
"""Overwrites a block's rows in the last argument, and returns the update's one-number summary.
The update must not read the rows that it replaces."""


def solve_block(
    update: Update, block: Block, others: tuple[np.ndarray, ...], own: np.ndarray
) -> float:
    slices, starts, stops, indices, values = block

    def solve(job: slice) -> float:
        summary = 0.0
        for first in range(job.start, job.stop, _SLICES_AT_ONCE):
            piece = slice(first, min(first + _SLICES_AT_ONCE, job.stop))
            part = Block(slices[piece], starts[piece], stops[piece], indices, values)
            summary += update.finish(part.slices, update.reduce(part, others, own), own, own)[0]
        return float(summary)

    return sum(in_parallel(solve, spans(len(slices), _SLICES_PER_JOB)))
