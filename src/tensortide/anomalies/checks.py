"""Scoring one measurement of a window against the same measurement of those before it."""

import math
from typing import NamedTuple

import numpy as np

from tensortide.anomalies import layout
from tensortide.anomalies.clock import Clock
from tensortide.anomalies.layout import UNSET
from tensortide.anomalies.seasons import forecast, lag_median, usual_gap_total
from tensortide.anomalies.surprise import anscombe, surprise, usual_range

# However steady a stream has been, each measurement may stray by this share.
_TOTAL_TOLERANCE = 0.005
_MEAN_TOLERANCE = 1e-4
_STRENGTH_TOLERANCE = 0.06
# Among a few events, one more moves the strength by a large step.
_SMALL_WINDOW_TOLERANCE = 0.3
# Workdays say as little of a first weekend as this many windows would.
_FEW_WINDOWS = 4


class ScoreHistory(NamedTuple):
    """The rows of the scores table that lead up to the window at `position`.

    A check returns its score, and notes in the window's `record` what later checks will need.
    """

    records: np.ndarray
    position: float
    clock: Clock
    noise_floor: float

    def check_total(self, record: np.ndarray, errors: np.ndarray) -> float:
        observed = record[layout.ANSCOMBE]
        expected = self._forecast(
            layout.ANSCOMBE, anscombe(0.0, self.noise_floor), observed, errors
        )
        record[layout.EXPECTED_ANSCOMBE], record[layout.TOTAL_CHECK] = expected, observed - expected
        return self._total_surprise(observed, expected, self.position)

    def check_gap(self, is_over: bool) -> tuple[float, float]:
        """For the empty windows since the last row. Also returns their usual total."""
        first, last = self.records[0, layout.POSITION], self.records[-1, layout.POSITION]
        if self.position < last + 1.5:
            return 0.0, 0.0
        expected = usual_gap_total(self.records, self.position, self.clock.cycles)
        # A pause that is long beside the stream so far may be its first night. But one that goes
        # on must not come to look less alarming.
        pauses = (last - first + 1) / (self.position - last - 1) if is_over else math.inf
        transformed = anscombe(0.0, self.noise_floor), anscombe(expected, self.noise_floor)
        middle = (last + self.position) / 2
        score = self._total_surprise(*transformed, middle, _FEW_WINDOWS * pauses)
        # The Anscombe scale overstates how rare no events are. Each event at a seasonal lag
        # could have fallen here instead.
        return (min(score, expected * math.log10(2)) if self.noise_floor else score), expected

    def check_mean(self, record: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
        """For the mean of the window's values. Also returns the usual mean."""
        mean, size = record[layout.MEAN], record[layout.EXPECTED_ANSCOMBE]
        expected = self._forecast(layout.MEAN, UNSET, mean, errors)
        if expected == UNSET:
            expected = self.records[-1, layout.MEAN]
        # A mean of fewer values than usual strays further.
        certainty = min(record[layout.ANSCOMBE], size)
        record[layout.MEAN_CHECK] = deviation = (mean - expected) * certainty
        _, spread, windows = usual_range(self.records, layout.MEAN_CHECK, size, False)
        spread = max(spread, _MEAN_TOLERANCE * abs(expected) * certainty)
        return surprise(deviation, spread, windows), expected

    def check_strength(self, record: np.ndarray, column: int, strength: float) -> float:
        """Some ids or cells stand out in every window; this asks if they do so more than usual."""
        record[column] = level = math.log(strength + 1e-30)
        size = record[layout.EXPECTED_ANSCOMBE]
        centre, spread, windows = usual_range(self.records, column, size, True)
        for cycle in self.clock.cycles[1:].tolist() if level > centre else []:
            centre = max(centre, lag_median(self.records, column, UNSET, self.position, cycle)[0])
        tolerance = _STRENGTH_TOLERANCE + (
            _SMALL_WINDOW_TOLERANCE / size if self.noise_floor else 0.0
        )
        return surprise(max(level - centre, 0.0), max(spread, tolerance), windows)

    def _forecast(self, column: int, empty: float, observed: float, errors: np.ndarray) -> float:
        return forecast(
            self.records, column, empty, self.position, self.clock.cycles, observed, errors
        )

    def _total_surprise(
        self, observed: float, expected: float, position: float, most_windows: float = math.inf
    ) -> float:
        _, spread, windows = usual_range(self.records, layout.TOTAL_CHECK, expected, False)
        spread = max(spread, self.noise_floor, _TOTAL_TOLERANCE * expected)
        if self.clock.is_new_kind_of_day(position, self.records[0, layout.POSITION]):
            windows = min(windows, _FEW_WINDOWS)
        return surprise(observed - expected, spread, min(windows, most_windows))
