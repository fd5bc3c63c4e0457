"""What OnlineGCP stores for each mode."""

import numpy as np

from tensortide.core.settings import Settings
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.solvers.online_gcp.active_rows import Selection, select_rows
from tensortide.state import State

TIME_RECORDS = "gcp/times"
LOCAL_LOSS, STIFFNESS = range(2)
"""The columns of that table, which has a row for each time step."""


class Mode:
    def __init__(self, settings: Settings, state: State, mode: int) -> None:
        self.factor = LazyFactor(state, mode, settings.rank, settings.dtype)

    @property
    def typical(self) -> np.ndarray:
        """The row from which new ones start: the mean for ids, and the latest for time."""
        return self.factor.state.arrays[f"{self.factor.name}/fallback"]

    @typical.setter
    def typical(self, row: np.ndarray) -> None:
        self.factor.state.arrays[f"{self.factor.name}/fallback"] = row[: self.factor.rank]

    def unwritten(self, rows: np.ndarray) -> np.ndarray:
        return self.factor.table.read_or_zeros(rows)[:, -1] == 0

    def write(self, size: int, rows: np.ndarray, values: np.ndarray, scales: np.ndarray) -> None:
        """Grow to `size`, set these rows, and then scale the whole factor's columns."""
        self.factor.advance(size, np.eye(len(scales)), rows, values, scales)


class IdMode(Mode):
    """Also has each row's ADAM moments, and a list of the rows in use from which to sample."""

    def __init__(self, settings: Settings, state: State, mode: int) -> None:
        super().__init__(settings, state, mode)
        self._known = state.table(f"gcp/known/{mode}", 1, np.int64)
        self._moments = state.table(f"gcp/moments/{mode}", 2 * (settings.rank + 1), np.float64)

    def select(self, touched: np.ndarray, offset: float) -> Selection:
        return select_rows(touched, self.unwritten(touched), self._known.data[:, 0], offset)

    def moments(self, rows: np.ndarray) -> np.ndarray:
        return self._moments.read_or_zeros(rows).reshape(len(rows), 2, -1)

    def keep(self, selection: Selection, moments: np.ndarray) -> None:
        self._moments.grow(self.factor.table.size)
        self._moments.write(selection.rows, moments.reshape(len(moments), -1))
        self._known.append(selection.rows[selection.new, None])


class TimeMode(Mode):
    """Also has each step's local loss and stiffness."""

    def __init__(self, settings: Settings, state: State, mode: int) -> None:
        super().__init__(settings, state, mode)
        self._records = state.table(TIME_RECORDS, 2, np.float64)

    def select(self, touched: np.ndarray) -> Selection:
        return Selection(touched, self.unwritten(touched), len(touched))

    def stiffness(self, steps: np.ndarray) -> np.ndarray:
        return self._records.read_or_zeros(steps)[:, STIFFNESS]

    def keep(self, steps: np.ndarray, local_losses: np.ndarray, stiffness: np.ndarray) -> None:
        size = self.factor.table.size
        self._records.grow(size)
        self._records.write(steps, np.column_stack([local_losses, stiffness]))
        self.typical = self.factor.read(np.array([size - 1]))[0].astype(np.float64)

    def drop_before(self, first: int) -> None:
        self.factor.drop_before(first)
        self._records.drop_before(first)
