"""What a stream does with each window in order to recommend."""

import math
from itertools import combinations

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.blocks import BlockSolver, solve_block
from tensortide.kernels.row_histories import add_activity
from tensortide.ranking.blending import Lesson
from tensortide.ranking.features import (
    HALF_LIVES,
    RANK,
    Features,
    cell_weights,
    kind_bits,
    scaled_values,
)
from tensortide.solvers.implicit.history import Grouped, HistoryWriter, Lists
from tensortide.solvers.implicit.sweeps import HistorySweeps, Schedule
from tensortide.state import State
from tensortide.state.schema.ranking import EXTENT, Extent, side_keys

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
_SWEEPS, _FIRST_SWEEPS = 1, 4
# Of the stream's age, so that no window length is a wrong one.
_HALF_LIFE_SHARE = 0.25


class RankingLearner:
    """Keeps histories, factors and blends for every two of `modes`."""

    def __init__(self, state: State, modes: list[int], seed: int) -> None:
        self._state, self._modes, self._seed = state, modes, seed
        self._pairs = list(combinations(modes, 2))
        self._histories = {}
        for first, second in self._pairs:
            for side in (first, second), (second, first):
                keys = side_keys(*side)
                self._histories[side] = HistoryWriter(state, keys[:3], 1, len(modes) - 2)
                keys.vectors.open(state, RANK, np.float32)
                keys.activity.open(state, len(HALF_LIVES) + 2, np.int32)
                if keys.gram.find(state) is None:
                    keys.gram.set(state, np.zeros((RANK, RANK)))

    def learn(self, batch: Batch, positions: np.ndarray) -> None:
        """`positions` has each time slice's position on the stream's clock."""
        if not self._pairs:
            return
        state, rows, entries = self._state, batch.rows, batch.fetch()
        entries = entries._replace(values=scaled_values(entries.values).astype(np.float32))
        cells = {mode: Grouped.of(entries, mode) for mode in self._modes}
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
                self._blend(cells[a], b, is_coming, earned, share, high)
                self._blend(cells[b], a, is_coming, earned, share * _BACKWARD_SHARE, high)
        before = before or Extent(low, high, [0.0] * 3)
        values = entries.values.astype(np.float64)
        count, total, squares = before.value_sums
        sums = [count + len(values), total + values.sum(), squares + np.square(values).sum()]
        extent = Extent(min(low, before.first), max(high, before.newest), sums)
        EXTENT.set(state, extent)

        half_life = _HALF_LIFE_SHARE * (extent.newest - extent.first + 1)
        work = _SOLVING_WORK[0] + _SOLVING_WORK[1] * len(values)
        for (a, b), share in zip(self._pairs, shares, strict=True):
            new = [
                self._record(cells[n], cells[m], sizes[n], positions, extent.newest)
                for n, m in ((a, b), (b, a))
            ]
            schedule = Schedule(extent.newest, half_life, True, sums[0], share * work)
            self._factorise(
                (a, b), new, [sizes[a], sizes[b]], schedule, batch.block_solver or solve_block
            )

    def _blend(
        self,
        users: Grouped,
        item_mode: int,
        is_coming: np.ndarray,
        work: float,
        share: float,
        position: int,
    ) -> None:
        """Small windows save up for a lesson, which has a fixed cost too."""
        state, key = self._state, side_keys(item_mode, users.mode).credit
        earned = math.ceil(share * work)
        credit = min(key.get(state, int(share * _FIRST_CREDIT)) + earned, _FIRST_CREDIT)
        if credit >= _LEAST_LESSON:
            features = Features(state, users.mode, item_mode, self._modes)
            lesson = Lesson(state, features, users, [self._seed, position % 2**64])
            allowed = min(max(earned, _LEAST_LESSON), credit)
            credit -= max(lesson.learn(is_coming, allowed), _LEAST_LESSON)
        key.set(state, credit)

    def _record(
        self, own: Grouped, other: Grouped, size: int, positions: np.ndarray, newest: int
    ) -> Lists:
        """Count the cells of one side, and return the entries for its histories."""
        further = [n for n in self._modes if n not in (own.mode, other.mode)]
        new = own.lists([other.mode], positions, [kind_bits(own.rows_of(n)) for n in further])
        weights = cell_weights(other.block.stops - other.block.starts)
        weights = weights.take(own.slices_of(other.mode))
        activity = side_keys(own.mode, other.mode).activity.get(self._state)
        activity.grow(size)
        activity.mark(new.rows)
        add_activity(activity.data, *new, weights, HALF_LIVES, newest)
        return new

    def _factorise(
        self,
        pair: tuple[int, int],
        new: list[Lists],
        sizes: list[int],
        schedule: Schedule,
        solve: BlockSolver,
    ) -> None:
        sides = pair, pair[::-1]
        keys = [side_keys(*side) for side in sides]
        tables = [key.vectors.get(self._state) for key in keys]
        is_first = not tables[0].size
        for table, size in zip(tables, sizes, strict=True):
            table.grow(size)
        histories = [self._histories[side] for side in sides]
        grams = [key.gram.get(self._state) for key in keys]
        sweeps = HistorySweeps(
            histories,
            new,
            sizes,
            schedule,
            lambda n, rows: tables[n].read(rows),
            grams,
            adds_at_once=True,
        )
        sweeps.start(RANK, self._seed)
        for _ in range(_FIRST_SWEEPS if is_first else _SWEEPS):
            sweeps.sweep(solve)
        for side, key in enumerate(keys):
            tables[side].write(*sweeps.solved(side))
            key.gram.set(self._state, sweeps.grams[side])
