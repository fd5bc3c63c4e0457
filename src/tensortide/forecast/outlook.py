"""What a model expects of the windows that it has not learnt.

Nothing here is stored in terms of components: time rows are forecast from those that the model
holds, as they are now, so a solver may rescale, reorder or replace components as it likes. How
busy a window is comes from the history of totals, which outlasts retention.
"""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.core.losses import LOSSES
from tensortide.forecast.cycles import cycles_of
from tensortide.forecast.forecaster import Forecast, Forecaster
from tensortide.forecast.series import Series
from tensortide.state import State
from tensortide.state.decomposition import Decomposition
from tensortide.state.schema.events import RETIRED_START, WINDOW_CLOCK, WindowClock, calendar_of
from tensortide.state.schema.forecast import (
    ENTRIES,
    FIRST_CELL,
    HISTORY,
    HISTORY_VALUES,
    NOISE,
    SUM,
    TRACKED,
)
from tensortide.state.schema.model import TIME_POSITIONS
from tensortide.state.schema.solvers import PRIOR_SCALARS

PARTS = (TIME_POSITIONS.part, HISTORY_VALUES.part, TRACKED.part, NOISE.part)
"""What forecasts read besides the factors."""

STRIDE = 4
"""Time rows and totals are forecast anew for every version, so they get fewer trials."""

_T = TypeVar("_T")
_MOST_REMEMBERED = 256
# So that the ids of a window that is expected to be empty still have an order.
_LEAST_SCALE = 1e-9
_MOST_PASSING_EFFECT = 4


def places_of(state: State, time_rows: np.ndarray) -> np.ndarray:
    table = TIME_POSITIONS.find(state)
    return table.read(time_rows)[:, 0] if table and table.size else time_rows


def distinct_places(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct numbers, and the place of each among them. Most questions have one time."""
    if (numbers == numbers[0]).all():
        return numbers[:1], np.zeros(len(numbers), np.int64)
    return np.unique(numbers, return_inverse=True)


def history_of(model: Decomposition, calendar: Calendar) -> Series:
    table = HISTORY_VALUES.find(model.state)
    columns = table.data.shape[1] - 1 if table else FIRST_CELL
    return Series(model.state, HISTORY, calendar, [np.nan] * columns)


class Outlook:
    """Of one version of a model. Positions are those of `Calendar.position`."""

    def __init__(self, model: Decomposition) -> None:
        self.model, state = model, model.state
        self._calendar = calendar_of(state)
        self._cycles, self.loss = cycles_of(self._calendar), LOSSES[model.settings.loss]
        self.zeros = model.settings.missing == "zero"
        self.offset = WINDOW_CLOCK.get(state, WindowClock()).origin
        """The position of the history's place 0."""
        table = TIME_POSITIONS.find(state)
        self.origin = (
            int(table.data[-1, 1]) + self.offset
            if table
            else model.factor(model.order - 1).table.size - 1
        )
        """The newest window."""
        self._remembered: dict[Hashable, Any] = {}

    def time_rows(self, positions: np.ndarray) -> np.ndarray:
        """Forecast rows."""
        distinct, places = distinct_places(positions)
        rows, scale, _ = self.at(distinct)
        return (rows * scale[:, None] if self.rows_are_amounts else rows)[places]

    def at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Time rows, and what to multiply their expected values by and then to add to them."""
        if len(positions) == 1:
            return self.remembered(positions.item(), lambda: self._at(positions))
        return self._at(positions)

    def level(self, positions: np.ndarray, coverage: float) -> Forecast:
        """Of the total of a window that is not empty, or of its mean where cells are unknown."""
        return Forecast(*np.stack(self._levels.forecast(self.coming(positions), coverage))[..., 1])

    def coming(self, positions: np.ndarray) -> np.ndarray:
        """A past window is like the next one at its point of the longest cycle that has passed."""
        passed = [c for c in self._cycles.lengths if c <= self.origin - self.first]
        cycle = round(max(passed, default=1))
        later = self.origin + 1 + (positions - self.origin - 1) % cycle
        return np.where(positions > self.origin, positions, later)

    def forecaster(self, values: np.ndarray, power: int, stride: int = 1) -> Forecaster:
        """For series (positions, series) that run from `first` to `origin`."""
        padded, before = np.pad(values, ((1, 1), (0, 0)), constant_values=np.nan), self.first - 1

        def read(positions: np.ndarray) -> np.ndarray:
            return padded.take(positions - before, axis=0, mode="clip")

        return Forecaster(self._cycles, read, self.first, self.origin, power, stride)

    def tried_rows(self, number: int) -> np.ndarray:
        """The forecast time rows of the trials for a range of horizons."""
        return self._rows.mix(number).forecasts @ self._basis[1]

    def tried_occupancy(self, number: int) -> np.ndarray | float:
        """For the same trials, the forecast chance that a window has entries."""
        if not self.zeros or not np.isnan(self._series[:, 0]).any():
            return 1.0
        chances = self._levels.mix(number).forecasts[:, :1]
        return np.nan_to_num(chances, nan=1).clip(0, 1)

    def remembered(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        if key not in self._remembered:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            self._remembered[key] = compute()
        return self._remembered[key]

    @property
    def rows_are_amounts(self) -> bool:
        """Whether `time_rows` allow for how busy a window is, so that nothing is left to adjust."""
        return self.zeros and self.loss.link == "identity"

    @cached_property
    def first(self) -> int:
        """The oldest window that counts."""
        span, oldest = history_of(self.model, self._calendar).span, self._retained[0].min()
        first = min(span.first + self.offset, oldest) if span else oldest
        return max(int(first), self.origin - self._cycles.span + 1)

    @cached_property
    def history(self) -> np.ndarray:
        """From `first` to `origin`. An empty window has 0 entries, and an unrecorded one NaN."""
        series = history_of(self.model, self._calendar)
        places, span = np.arange(self.first, self.origin + 1) - self.offset, series.span
        values = series.read(places)
        if span:
            values[(places >= span.first) & np.isnan(values[:, ENTRIES]), ENTRIES] = 0
        return values

    def _at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scale, shift = np.ones(len(positions)), np.zeros(len(positions))
        if (steady := self._steady_row()) is not None:
            return steady[None].repeat(len(positions), axis=0), scale, shift
        targets = self.coming(positions)
        rows = self._rows.values(targets) @ self._basis[1]
        # The first window after a long pause has nothing recent before it.
        rows[np.isnan(rows).any(axis=1)] = self._retained[1][self._retained[0].argmax()]
        if not np.isnan(self._series[:, 0]).any():
            return rows, scale, shift
        occupied, whole, retained = self._levels.values(targets).T
        if self.zeros or self.loss.domain != "real":
            np.divide(whole, retained, scale, where=(retained > 0) & (whole >= 0))
        else:
            shift = np.nan_to_num(whole - retained)
        if self.zeros:
            was_empty = (positions >= self._first_retained) & (positions <= self.origin)
            scale *= np.where(was_empty, 0, np.nan_to_num(occupied, nan=1)).clip(_LEAST_SCALE, 1)
        return rows, scale, shift

    def _steady_row(self) -> np.ndarray | None:
        """Completion's expected time row, if the rows differ too little to be worth a forecast."""
        scalars = None if self.zeros else PRIOR_SCALARS.get(self.model.state, None)
        if scalars is None or not scalars.time_effects:
            return None
        usual, lately = scalars.time_effects
        is_steady = usual < 1 and lately < _MOST_PASSING_EFFECT
        return self.model.factor(self.model.order - 1).fallback if is_steady else None

    @cached_property
    def _retained(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions and the time rows of the recent windows, in the order of their rows."""
        factor = self.model.factor(self.model.order - 1)
        rows = np.arange(factor.table.first, factor.table.size)
        positions = places_of(self.model.state, rows) + self.offset
        kept = positions > self.origin - self._cycles.span
        if not self.model.state.ids:
            kept &= factor.is_written(rows) | (positions == self.origin)
        return positions[kept], factor.rows(rows[kept]).astype(np.float64)

    @cached_property
    def _first_retained(self) -> int:
        """From here on, a window without a row was empty."""
        retired = RETIRED_START.get(self.model.state, None)
        oldest = int(self._retained[0].min())
        return oldest if retired is None else max(oldest, self._calendar.position(retired) + 1)

    @cached_property
    def _basis(self) -> tuple[np.ndarray, np.ndarray]:
        """To and from independent series, since signed components may cancel each other."""
        rows = self._retained[1]
        used = np.eye(rows.shape[1])[rows.any(axis=0) if rows.any() else [0]]
        rows = rows @ used.T
        if (rows >= 0).all():
            return used.T, used
        norms = np.linalg.norm(rows, axis=0)
        norms[norms == 0] = 1
        axes = np.linalg.eigh((rows / norms).T @ (rows / norms))[1]
        return used.T @ (axes / norms[:, None]), (axes.T * norms) @ used

    @cached_property
    def _series(self) -> np.ndarray:
        positions, rows = self._retained
        series = np.full((self.origin + 1 - self.first, len(self._basis[1])), np.nan)
        # A stray shares the position of an earlier row, which is written after it.
        series[positions[::-1] - self.first] = rows[::-1] @ self._basis[0]
        return series

    @cached_property
    def _rows(self) -> Forecaster:
        return self.forecaster(self._series, 2, STRIDE)

    @cached_property
    def _levels(self) -> Forecaster:
        """Whether a window has entries; its level; and that level in the retained windows only."""
        entries, has_row = self.history[:, ENTRIES], ~np.isnan(self._series[:, 0])
        is_retained = np.arange(self.first, self.origin + 1) >= self._first_retained
        occupied = np.where(is_retained, has_row, np.sign(entries))
        level = self.history[:, SUM] / (1 if self.zeros else entries)
        return self.forecaster(np.c_[occupied, level, np.where(has_row, level, np.nan)], 2, STRIDE)
