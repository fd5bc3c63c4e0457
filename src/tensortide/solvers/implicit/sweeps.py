"""Streaming alternating least squares over the histories of the rows that a batch touches.

A row is solved again, from its history, once that has grown by a set share. So an entry takes
part in a bounded number of solves on average, however long the stream is.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensortide.backends.blocks import BlockSolver
from tensortide.backends.passes.implicit import ImplicitUpdate
from tensortide.kernels import dense, implicit
from tensortide.solvers.implicit.history import HistoryWriter
from tensortide.tensor.entries import Block

CONFIDENCE = 15.0
_RIDGE = 50.0
_NEW_SHARE = 1 / 4
_ENTRIES_PER_ROW = 512
# Solving a row costs as much as summing over this many entries.
_ROW_COST = 100


class Schedule(NamedTuple):
    newest: int
    half_life: float
    """The age at which an entry's confidence is halved."""
    is_for_rankings: bool
    """Then it takes three half-lives to fall to a quarter and seven to an eighth, and repeats do
    not raise it: they say little of what else a user will take."""
    work: float
    """What the solves of one mode may cost in a sweep, in entries."""


def take_due(history: HistoryWriter, rows: np.ndarray, schedule: Schedule) -> Block:
    """Of marked rows, those to solve now, and what they are solved from."""
    log, slots = history.log, history.slots.data
    due = implicit.choose(slots, rows, _NEW_SHARE, _ENTRIES_PER_ROW, _ROW_COST, schedule.work)
    layout = history.width, history.partners, _ENTRIES_PER_ROW
    found = implicit.confidences(
        log.data, log.first, slots, due, *layout, CONFIDENCE, *schedule[:3]
    )
    return Block(due, *found)


class HistorySweeps:
    """Solves each mode's block in place, in the padded `rows` that all the blocks index.

    `grams` are those of all of each mode's rows, and `cells` is how many the stream has had.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        rows: Sequence[np.ndarray],
        grams: Sequence[np.ndarray],
        cells: float,
    ) -> None:
        self._blocks, self.rows, self.grams = blocks, rows, list(grams)
        # The whole ridge would leave nothing of a small stream.
        self._ridge = min(_RIDGE, (cells + 1) ** 0.5 / 2)
        self._fixed = [gram - self._own_gram(mode) for mode, gram in enumerate(grams)]

    def start(self, names: Sequence[np.ndarray], rank: int, seed: int) -> None:
        """Give random values to the new rows of all modes but the first, which is solved first.
        `names` has each mode's rows that are solved, as the model numbers them."""
        for mode in range(1, len(self.rows)):
            own = self.rows[mode], self._blocks[mode].slices, names[mode]
            # A product of three or more small rows would shrink to zero, and stay there.
            if implicit.start_rows(*own, rank, float(mode > 1), seed ^ mode):
                self.grams[mode] = self._fixed[mode] + self._own_gram(mode)

    def sweep(self, run: BlockSolver) -> None:
        for mode, block in enumerate(self._blocks):
            if len(block.slices):
                rows, grams = list(self.rows), list(self.grams)
                own, _ = rows.pop(mode), grams.pop(mode)
                gram = reduce(np.multiply, grams).copy()
                gram.ravel()[:: len(gram) + 1] += self._ridge
                run(ImplicitUpdate(gram), block, tuple(rows), own)
                self.grams[mode] = self._fixed[mode] + self._own_gram(mode)

    def _own_gram(self, mode: int) -> np.ndarray:
        values = self.rows[mode].take(self._blocks[mode].slices, axis=0)
        return dense.gram(values, values.shape[1])
