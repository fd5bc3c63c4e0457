"""What a series usually is at a window's hour, weekday or month.

A position counts windows on the wall clock, and a cycle is a length in windows. A window's
seasonal lags are the windows that lie whole cycles before it. `past` holds rows of the scores
table, which empty windows lack.
"""

import math

import numpy as np

from tensortide.anomalies.layout import POSITION, TOTAL, UNSET
from tensortide.anomalies.surprise import keep_largest
from tensortide.kernels.jit import inlined, kernel

LAGS = 7
# A median of this many passes over one anomaly.
_ENOUGH_LAGS = 3
_ERROR_RATE = 1 / 24
# An offer with so many times the error of its twin has been overtaken by a trend.
_OUTDATED = 2.0


@kernel
def _row_from(past: np.ndarray, position: float) -> int:
    """The first row at or after a position. Months differ in length, so near enough is at."""
    low, high = 0, len(past)
    while low < high:
        middle = (low + high) // 2
        if past[middle, POSITION] < position - 0.5:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _is_at(past: np.ndarray, row: int, position: float) -> bool:
    return row < len(past) and past[row, POSITION] < position + 0.5


@inlined
def _is_recorded(past: np.ndarray, row: int, position: float, cycle: float) -> bool:
    """Not before the first row, nor inside a pause of over a cycle, which says nothing of it."""
    if row == len(past) or _is_at(past, row, position):
        return True
    return row > 0 and (cycle == 1 or past[row, POSITION] - past[row - 1, POSITION] < cycle + 0.5)


@kernel
def lag_median(
    past: np.ndarray, column: int, empty: float, position: float, cycle: float
) -> tuple[float, int]:
    """The median of the lags, and their number. An empty window is `empty`, which may be UNSET."""
    values, count = np.full(LAGS, -np.inf), 0
    for back in range(1, LAGS + 1):
        lag = position - back * cycle
        row = _row_from(past, lag)
        value = past[row, column] if _is_at(past, row, lag) else empty
        if value != UNSET and _is_recorded(past, row, lag, cycle):
            keep_largest(values, value)
            count += 1
    return (values[(count - 1) // 2] + values[count // 2]) / 2 if count else UNSET, count


@kernel
def _drift(past: np.ndarray, column: int, empty: float, cycle: float) -> float:
    """The median of how far the last rows lay above their lags."""
    values, count = np.full(LAGS, -np.inf), 0
    for row in range(max(len(past) - LAGS, 0), len(past)):
        usual, lags = lag_median(past, column, empty, past[row, POSITION], cycle)
        if lags and past[row, column] != UNSET:
            keep_largest(values, past[row, column] - usual)
            count += 1
    return values[count // 2] if count >= _ENOUGH_LAGS else 0.0


@kernel
def forecast(
    past: np.ndarray,
    column: int,
    empty: float,
    position: float,
    cycles: np.ndarray,
    observed: float,
    errors: np.ndarray,
) -> float:
    """What the window should have been; UNSET if nothing tells. Updates `errors` (cycles, 2).

    Each cycle offers its lags' median, plain and moved by the recent drift. The offer with the
    smallest recent error has a say, and so do the longest cycle's, which alone foresee a weekend.
    The window has the benefit of the doubt among them.
    """
    best, least_error, seasonal = UNSET, np.inf, UNSET
    for c in range(len(cycles)):
        usual, lags = lag_median(past, column, empty, position, cycles[c])
        if not lags:
            continue
        seasonal, drift = UNSET, _drift(past, column, empty, cycles[c])
        outdated = _OUTDATED * min(errors[c, 0], errors[c, 1])
        for moved in range(2):
            offer, error = max(usual + moved * drift, empty), errors[c, moved]
            miss = abs(observed - offer)
            if lags >= _ENOUGH_LAGS and error < least_error:
                best, least_error = offer, error
            if error <= outdated and miss < abs(observed - seasonal):
                seasonal = offer
            errors[c, moved] = error + _ERROR_RATE * (miss - error) if error else miss
    return best if abs(observed - best) < abs(observed - seasonal) else seasonal


@kernel
def usual_gap_total(past: np.ndarray, stop: float, cycles: np.ndarray) -> float:
    """What the windows after the last row and before `stop` usually hold together.

    The longest cycle tells. While it has few lags, a shorter one may lower its figure.
    """
    first, least = past[-1, POSITION] + 1, np.inf
    for c in range(len(cycles) - 1, -1, -1):
        shift = math.ceil((stop - first) / cycles[c]) * cycles[c]
        sums, count = np.full(LAGS, -np.inf), 0
        for back in range(1, LAGS + 1):
            row = _row_from(past, first - back * shift)
            if _is_recorded(past, row, first - back * shift, cycles[c]):
                keep_largest(sums, past[row : _row_from(past, stop - back * shift), TOTAL].sum())
                count += 1
        if count:
            least = min(least, sums[count // 2])
        if count >= _ENOUGH_LAGS:
            return least
    return min(least, past[:, TOTAL].sum() * (stop - first) / (first - past[0, POSITION]))


@kernel
def lag_rows(
    past: np.ndarray, position: float, cycles: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Groups of rows that a window may resemble: the last few, and each longer cycle's lags.

    Returns the rows, weights (groups, rows) that average each group, and its average total.
    """
    rows, totals = np.zeros(len(cycles) * LAGS, np.int64), np.zeros(len(cycles))
    weights = np.zeros((len(cycles), len(rows)))
    count, groups = 0, 0
    for c in range(len(cycles)):
        first = count
        for back in range(1, (LAGS if c else _ENOUGH_LAGS) + 1):
            lag = position - back * cycles[c]
            row = _row_from(past, lag) if c else len(past) - back
            if _is_at(past, row, lag) if c else row >= 0:
                rows[count] = row
                count += 1
        for place in range(first, count):
            weights[groups, place] = 1 / (count - first)
            totals[groups] += past[rows[place], TOTAL] / (count - first)
        groups += count > first
    return rows[:count], weights[:groups, :count], totals[:groups]
