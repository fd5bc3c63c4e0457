"""How old each time row is, in time steps with the empty ones included."""

import numpy as np

from tensortide.core.half_life import LEAST_WEIGHT, age_weight
from tensortide.state import State
from tensortide.state.schema.model import NEWEST_ROW, NOW, POSITION, TIME_POSITIONS


class Ages:
    """A time row's position is its number, unless a stream of events has recorded another.

    A `size` stands for the moment at which the model has that many time rows.
    """

    def __init__(self, state: State, half_life: float | None) -> None:
        self._state, self.half_life = state, half_life

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Rows that have retired get that of the oldest one held."""
        table = TIME_POSITIONS.find(self._state)
        if table is None or not len(table.data):
            return rows
        recorded = table.data[:, POSITION].take(rows - table.first, mode="clip")
        return np.where(rows < table.size, recorded, self.now(table.size) + 1 + rows - table.size)

    def now(self, size: int) -> int:
        """The newest position."""
        table = TIME_POSITIONS.find(self._state)
        if table is None or size <= table.first:
            return size - 1
        return table.data.item(min(size, table.size) - 1 - table.first, NOW) + max(
            size - table.size, 0
        )

    def newest_row(self, size: int) -> int:
        table = TIME_POSITIONS.find(self._state)
        if table is None or not table.first < size <= table.size:
            return size - 1
        return table.data.item(size - 1 - table.first, NEWEST_ROW)

    def first_row_from(self, position: int) -> int:
        """A row before which all are older than this position."""
        table = TIME_POSITIONS.find(self._state)
        if table is None:
            return max(position, 0)
        return table.first + int(table.data[:, NOW].searchsorted(position))

    def newest_rows(self, stop: int, count: int) -> np.ndarray:
        """The `count` newest of the rows before `stop`."""
        table = TIME_POSITIONS.find(self._state)
        if table is None:
            return np.arange(max(0, stop - count), stop)
        rows = np.arange(table.first, stop)
        return np.sort(rows[self.positions(rows).argsort(kind="stable")[-count:]])

    def weights(self, rows: np.ndarray, size: int, least: float = LEAST_WEIGHT) -> np.ndarray:
        if self.half_life is None:
            return np.ones(len(rows))
        return age_weight(self.now(size) - self.positions(rows), self.half_life, least)

    def decay(self, earlier_size: int, size: int) -> float:
        """What is left of every weight after the time between two sizes."""
        if self.half_life is None:
            return 1.0
        return float(age_weight(self.now(size) - self.now(earlier_size), self.half_life))
