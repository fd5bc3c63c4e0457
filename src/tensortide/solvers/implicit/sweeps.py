"""Streaming alternating least squares over the histories of the rows that a batch touches.

A row is solved again, from its history, once that has grown by a set share. So an entry takes
part in a bounded number of solves on average, however long the stream is.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensortide.backends.blocks import BlockSolver
from tensortide.backends.passes.implicit import ImplicitUpdate
from tensortide.kernels import dense, implicit, row_histories
from tensortide.kernels.threads import in_parallel
from tensortide.solvers.implicit.history import Addition, HistoryWriter, Lists
from tensortide.state.history import LENGTH
from tensortide.tensor.entries import Block

CONFIDENCE = 15.0
_RIDGE = 50.0
_NEW_SHARE = 1 / 4
_ENTRIES_PER_ROW = 512
# Solving a row costs as much as summing over this many entries.
_ROW_COST = 100
# So many stay in the processor's cache from being merged until they are stored.
_ENTRIES_AT_ONCE = 2**15


class Schedule(NamedTuple):
    newest: int
    half_life: float
    """The age at which an entry's confidence is halved."""
    is_for_rankings: bool
    """Then it takes three half-lives to fall to a quarter and seven to an eighth, and repeats do
    not raise it: they say little of what else a user will take."""
    cells: float
    """How many the stream has had."""
    work: float
    """What the solves of one mode may cost in a sweep, in entries."""


class HistorySweeps:
    """One batch. Nothing is stored before `add_to_histories`, unless it `adds_at_once`, which
    takes less memory and time.

    `new` has each mode's new entries, and `read(mode, rows)` gives a padded copy of its rows.
    """

    def __init__(
        self,
        histories: Sequence[HistoryWriter],
        new: Sequence[Lists],
        sizes: Sequence[int],
        schedule: Schedule,
        read: Callable[[int, np.ndarray], np.ndarray],
        grams: Sequence[np.ndarray],
        adds_at_once: bool = False,
    ) -> None:
        self._histories, self._sizes = histories, sizes
        # The whole ridge would leave nothing of a small stream.
        self._ridge = min(_RIDGE, (schedule.cells + 1) ** 0.5 / 2)
        self._waiting: list[tuple[int, Addition]] = []
        self._adds_at_once, modes = adds_at_once, range(len(new))
        each = in_parallel if len(new[0].entries) > _ENTRIES_AT_ONCE else map
        chosen = each(lambda mode: self._choose(mode, new[mode], schedule), modes)
        self._solved, self._blocks = zip(*chosen, strict=True)
        self.rows = [read(mode, self._number(mode)) for mode in modes]
        """For each mode, the rows that are solved and then those that they are solved from."""
        self.grams = list(grams)
        """Of all rows of each mode, padded."""
        self._fixed = [gram - self._own_gram(mode) for mode, gram in enumerate(grams)]

    def solved(self, mode: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of a mode that the sweeps change, and their padded values."""
        rows = self._solved[mode]
        return rows, self.rows[mode][: len(rows)]

    def start(self, rank: int, seed: int) -> None:
        """Give random values to the new rows of all modes but the first, which is solved first."""
        for mode in range(1, len(self.rows)):
            rows, values = self.solved(mode)
            # A product of three or more small rows would shrink to zero, and stay there.
            if implicit.start_rows(values, rows, rank, float(mode > 1), seed ^ mode):
                self.grams[mode] = self._fixed[mode] + self._own_gram(mode)

    def sweep(self, run: BlockSolver) -> None:
        for mode, block in enumerate(self._blocks):
            if len(block.slices):
                others = [n for n in range(len(self.rows)) if n != mode]
                gram = reduce(np.multiply, [self.grams[n] for n in others]).copy()
                gram.ravel()[:: len(gram) + 1] += self._ridge
                run(
                    ImplicitUpdate(gram),
                    block,
                    tuple(self.rows[n] for n in others),
                    self.rows[mode],
                )
                self.grams[mode] = self._fixed[mode] + self._own_gram(mode)

    def add_to_histories(self) -> None:
        for mode, addition in self._waiting:
            self._add(mode, addition)

    def _add(self, mode: int, addition: Addition) -> None:
        self._histories[mode].slots.grow(self._sizes[mode])
        self._histories[mode].add(addition)

    def _choose(self, mode: int, new: Lists, schedule: Schedule) -> tuple[np.ndarray, Block]:
        """The rows to solve, and what they are solved from."""
        history = self._histories[mode]
        slots = history.slots.read_or_zeros(new.rows)
        is_due, is_merged, size = row_histories.choose(
            slots, new.starts, new.stops, _NEW_SHARE, _ENTRIES_PER_ROW, _ROW_COST, schedule.work
        )
        found = []
        for piece in _pieces(new, slots, is_merged) if size > _ENTRIES_AT_ONCE else [slice(None)]:
            part = Lists(new.rows[piece], new.starts[piece], new.stops[piece], new.entries)
            addition = history.prepare(part, slots[piece], is_merged[piece], schedule.newest)
            found.append(_confidences(addition.lists, is_due[piece], history.partners, schedule))
            if self._adds_at_once:
                self._add(mode, addition)
            else:
                self._waiting.append((mode, addition))
        rows, lengths, indices, confidences = (
            found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
        )
        stops = lengths.cumsum()
        return rows, Block(np.arange(len(rows)), stops - lengths, stops, indices, confidences)

    def _number(self, mode: int) -> np.ndarray:
        """The rows of a mode that take part. The blocks then index these."""
        solved = self._solved[mode]
        count = len(solved)
        rows = np.empty(count + sum(len(block.values) for block in self._blocks), np.int64)
        numbers = self._histories[mode].scratch(self._sizes[mode])
        rows[:count], numbers[solved] = solved, self._blocks[mode].slices
        for other, block in enumerate(self._blocks):
            if other != mode:
                count = implicit.number_rows(
                    rows, count, numbers, block.indices, mode - (mode > other)
                )
        return rows[:count]

    def _own_gram(self, mode: int) -> np.ndarray:
        values = self.solved(mode)[1]
        return dense.gram(values, values.shape[1])


def _pieces(new: Lists, slots: np.ndarray, is_merged: np.ndarray) -> list[slice]:
    totals = (slots[:, LENGTH] * is_merged + new.stops - new.starts).cumsum()
    firsts = np.flatnonzero(np.diff(totals // _ENTRIES_AT_ONCE, prepend=-1))
    return [slice(*piece) for piece in pairwise([*firsts.tolist(), len(slots)])]


def _confidences(
    lists: Lists, is_due: np.ndarray, partners: int, schedule: Schedule
) -> tuple[np.ndarray, ...]:
    fading = schedule.half_life, schedule.is_for_rankings
    return implicit.confidences(
        *lists, is_due, partners, _ENTRIES_PER_ROW, schedule.newest, CONFIDENCE, *fading
    )
