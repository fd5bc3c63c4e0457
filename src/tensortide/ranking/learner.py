"""What a stream does with each window in order to recommend."""

import math
from itertools import combinations, permutations, starmap

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.blocks import BlockSolver, solve_block
from tensortide.core.positions import distinct
from tensortide.kernels.activity import add_activity
from tensortide.kernels.slice_sums import sum_of_squares
from tensortide.ranking.blending import Lesson
from tensortide.ranking.features import (
    ACTIVITY_COLUMNS,
    HALF_LIVES,
    RANK,
    Features,
    cell_weights,
    kind_bits,
    scaled_values,
)
from tensortide.solvers.implicit.history import HistoryWriter, StampedBatch
from tensortide.solvers.implicit.sweeps import HistorySweeps, Schedule, take_due
from tensortide.state import State
from tensortide.state.schema.ranking import EXTENT, Extent, side_keys
from tensortide.tensor.entries import Block, Entries

# Work is counted in entries of histories. Each is a fixed amount for a window and one for a cell.
_SOLVING_WORK = (100_000, 8)
_BLENDING_WORK = (1000, 3)
_LEAST_LESSON, _MOST_LESSON = 8000, 32_000
# The fixed amount for blending dwindles past a stream's first cells, and for a window of very few.
_YOUNG_CELLS, _FEW_CELLS = 20_000, 100
# A young stream has the most to learn, so it starts with this much. None saves up more.
_FIRST_CREDIT = 200_000
# Users come first in `modes` as a rule, and ranking them for an item is the rarer question.
_BACKWARD_SHARE = 0.1
# Solving has a fixed cost. So it waits for so many rows of the log, or this share of a young one.
_FEW_LOG_ROWS, _FEW_LOG_SHARE = 1024, 0.01
_SWEEPS, _FIRST_SWEEPS = 1, 4
# Of the stream's age, so that no window length is a wrong one.
_HALF_LIFE_SHARE = 0.25
_CELL_WEIGHTS = cell_weights(np.arange(1, 11))


def open_history(state: State, side: tuple[int, ...], modes: list[int]) -> HistoryWriter:
    """What the rows of the side's first mode have had of its second. `modes` are recorded."""
    kinds = [mode for mode in modes if mode not in side]
    return HistoryWriter(state, side_keys(*side)[:3], side[0], side[1:], kinds, ACTIVITY_COLUMNS)


class RankingLearner:
    """Keeps histories, factors and blends for every two of `modes`."""

    def __init__(self, state: State, modes: list[int], seed: int) -> None:
        self._state, self._modes, self._seed = state, modes, seed
        self._pairs = list(combinations(modes, 2))
        self._histories = {s: open_history(state, s, modes) for s in permutations(modes, 2)}
        for keys in starmap(side_keys, self._histories):
            keys.vectors.open(state, RANK, np.float32)
            if keys.gram.find(state) is None:
                keys.gram.set(state, np.zeros((RANK, RANK)))

    def learn(self, batch: Batch, positions: np.ndarray) -> None:
        """`positions` has each time slice's position on the stream's clock."""
        if not self._pairs:
            return
        state, rows, entries = self._state, batch.rows, batch.fetch()
        sizes = {mode: int(rows[mode][-1]) + 1 for mode in self._modes}
        for (mode, _), history in self._histories.items():
            sizes[mode] = max(sizes[mode], history.slots.size)
        # A pair with a mode of few ids has little to learn, and gets that much less of the work.
        ids = [min(sizes[a], sizes[b], 1000) + 100 for a, b in self._pairs]
        shares = [count / sum(ids) for count in ids]

        low, high = int(positions.min()), int(positions.max())
        before = EXTENT.get(state, None)
        if before and high > before.newest:
            is_coming, seen = positions > before.newest, before.value_sums[0]
            fixed = _BLENDING_WORK[0] * min(_YOUNG_CELLS / (seen + 1), entries.nnz / _FEW_CELLS, 1)
            earned = min(fixed + _BLENDING_WORK[1] * entries.nnz, _MOST_LESSON)
            for (a, b), share in zip(self._pairs, shares, strict=True):
                self._blend(entries, (a, b), is_coming, earned, share, high)
                self._blend(entries, (b, a), is_coming, earned, share * _BACKWARD_SHARE, high)
        before = before or Extent(low, high, [0.0] * 3)
        values = scaled_values(entries.values)
        count, total, squares = before.value_sums
        sums = [
            count + len(values),
            total + values.sum(dtype=float),
            squares + sum_of_squares(values),
        ]
        extent = Extent(min(low, before.first), max(high, before.newest), sums)
        EXTENT.set(state, extent)

        stamped = StampedBatch.of(Entries(rows, entries.cells, values), positions, extent.newest)
        for pair, share in zip(self._pairs, shares, strict=True):
            sides = pair, pair[::-1]
            starts = [self._record(stamped, side, sizes[side[0]]) for side in sides]
            size, solved = self._histories[pair].log.size, side_keys(*pair).solved.get(state, 0)
            if size - solved >= min(_FEW_LOG_ROWS, _FEW_LOG_SHARE * size):
                half_life = _HALF_LIFE_SHARE * (extent.newest - extent.first + 1)
                work = share * (_SOLVING_WORK[0] + _SOLVING_WORK[1] * len(values))
                schedule = Schedule(extent.newest, half_life, True, work)
                due = [self._due(s, rows[s[0]], starts[n], schedule) for n, s in enumerate(sides)]
                self._factorise(pair, due, sums[0], batch.block_solver or solve_block)

    def _blend(
        self,
        entries: Entries,
        side: tuple[int, int],
        is_coming: np.ndarray,
        work: float,
        share: float,
        position: int,
    ) -> None:
        """Small windows save up for a lesson, which has a fixed cost too."""
        state, key = self._state, side_keys(*side[::-1]).credit
        earned = math.ceil(share * work)
        credit = min(key.get(state, int(share * _FIRST_CREDIT)) + earned, _FIRST_CREDIT)
        if credit >= _LEAST_LESSON:
            features = Features(state, *side, self._modes)
            lesson = Lesson(state, features, entries, [self._seed, position % 2**64])
            allowed = min(max(earned, _LEAST_LESSON), credit)
            credit -= max(lesson.learn(is_coming, allowed), _LEAST_LESSON)
        key.set(state, credit)

    def _record(self, stamped: StampedBatch, side: tuple[int, int], size: int) -> int:
        """Add the cells to one side's histories and counts. Returns the log's size before."""
        (rows, cells, _), counts, stamps, newest = stamped
        (mode, other), history = side, self._histories[side]
        kinds = [kind_bits(rows[n]).astype(np.int64) for n in history.others[1:]]
        start = history.log.size
        history.add(stamped, size, kinds)
        side_keys(*side).vectors.get(self._state).grow(size)
        weighted = mode, other, counts[other], _CELL_WEIGHTS
        add_activity(history.slots.data, rows[mode], cells, *weighted, stamps, HALF_LIVES, newest)
        return start

    def _due(
        self, side: tuple[int, int], rows: np.ndarray, start: int, schedule: Schedule
    ) -> Block:
        """Of the window's rows, which the log has from `start` on, and those that have waited."""
        history, key = self._histories[side], side_keys(*side).solved
        if len(waiting := history.written(key.get(self._state, start), start)):
            history.slots.mark(rows := distinct(np.append(waiting, rows)))
        key.set(self._state, history.log.size)
        return take_due(history, rows, schedule)

    def _factorise(
        self, pair: tuple[int, int], due: list[Block], cells: float, solve: BlockSolver
    ) -> None:
        state, keys = self._state, (side_keys(*pair), side_keys(*pair[::-1]))
        tables = [key.vectors.get(state) for key in keys]
        for table, block in zip(tables, due, strict=True):
            table.mark(block.slices)
        grams = [key.gram.get(state) for key in keys]
        is_first = not grams[0][0, 0]
        sweeps = HistorySweeps(due, [table.data for table in tables], grams, cells)
        sweeps.start([block.slices for block in due], RANK, self._seed)
        for _ in range(_FIRST_SWEEPS if is_first else _SWEEPS):
            sweeps.sweep(solve)
        for key, gram in zip(keys, sweeps.grams, strict=True):
            key.gram.set(state, gram)
