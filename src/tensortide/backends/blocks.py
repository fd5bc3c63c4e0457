"""Solving rows afresh, once, from entries that are already grouped and belong to no batch."""

from collections.abc import Callable

import numpy as np

from tensortide.backends.interface import Update
from tensortide.kernels.threads import in_parallel, spans
from tensortide.tensor.entries import Block

# A slice's sums may be a whole matrix.
_SLICES_PER_JOB = 64

BlockSolver = Callable[[Update, Block, tuple[np.ndarray, ...], np.ndarray], float]
"""Overwrites a block's rows in the last argument, and returns the update's one-number summary.
The update must not read the rows that it replaces."""


def solve_block(
    update: Update, block: Block, others: tuple[np.ndarray, ...], own: np.ndarray
) -> float:
    def solve(piece: slice) -> float:
        part = Block._make([*(column[piece] for column in block[:3]), *block[3:]])
        return float(update.finish(part.slices, update.reduce(part, others, own), own, own)[0])

    return sum(in_parallel(solve, spans(len(block.slices), _SLICES_PER_JOB)))
