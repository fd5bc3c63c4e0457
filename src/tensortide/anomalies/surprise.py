"""Turning a deviation into a score: -log10 of the chance that a usual window goes as far."""

import math

import numpy as np
from numba.extending import register_jitable

from tensortide.anomalies.layout import ALERT_SCORE, FLAG_SCORE

# A calibration has the mean and variance, over so many windows, of the logarithm of a window's
# largest deviance.
WINDOWS, CENTRE, VARIANCE = range(CALIBRATION_FIELDS := 3)

# Real streams have heavier tails than a normal distribution, however long their history.
_MOST_FREEDOM = 24.0

HISTORY = 200
"""So many windows tell how far the strongest id or cell usually strays."""
# Without the upper bound, frequent attacks would widen the spread until none of them alerted.
_SPREADS = 0.1, 0.5

CLIP = 3.0
"""An anomaly counts as this many spreads out, so that it does not hide the next."""


@register_jitable
def log_odds(spreads: float, windows: float) -> float:
    """Against straying so far upward, under Student's t. Few windows make its tails heavy."""
    freedom = min(max(windows, 2.0) / 2, _MOST_FREEDOM)
    # Wallace's approximation gives the normal deviate with the same tail.
    normal = math.sqrt((freedom - 0.5) * math.log1p(min(abs(spreads), 1e100) ** 2.0 / freedom))
    tail = max(math.erfc(normal / math.sqrt(2)) / 2, 1e-300)
    return math.copysign(math.log((1 - tail) / tail), spreads)


@register_jitable
def as_score(odds: float, tests: float) -> float:
    """Of the log odds of one of several tests, each of which had its chance."""
    odds -= math.log(tests)
    return (max(odds, 0.0) + math.log1p(math.exp(-abs(odds)))) / math.log(10)


@register_jitable
def excused(score: float) -> float:
    """Below an alert, but in the same order."""
    if score <= FLAG_SCORE:
        return score
    return ALERT_SCORE - (ALERT_SCORE - FLAG_SCORE) * FLAG_SCORE / score


@register_jitable
def _spread(variance: float) -> float:
    return min(max(math.sqrt(variance), _SPREADS[0]), _SPREADS[1])


@register_jitable
def score_of(deviance: float, tests: float, calibration: np.ndarray) -> float:
    """The score of a window whose strongest of `tests` ids or cells has this deviance.

    It must be rare both by chance and among the stream's own windows.
    """
    if not deviance:
        return 0.0
    spreads = (math.log1p(deviance) - calibration[CENTRE]) / _spread(calibration[VARIANCE])
    return as_score(min(deviance - math.log(tests), log_odds(spreads, calibration[WINDOWS])), 1.0)


@register_jitable
def calibrate(calibration: np.ndarray, deviance: float, is_flagged: bool) -> None:
    """With a window's largest deviance, among the ids and cells that were not flagged already."""
    # A stream's first windows are unlike the rest, so they fade faster than in a plain mean.
    rate, spread = max(2 / (calibration[WINDOWS] + 2), 1 / HISTORY), _spread(calibration[VARIANCE])
    offset = math.log1p(deviance) - calibration[CENTRE]
    if is_flagged:
        offset = min(offset, CLIP * spread)
    # Once it has settled, the centre is nearly a median.
    step = spread / 2 if rate < 1 / (CLIP * CLIP) else math.inf
    calibration[WINDOWS] += 1
    calibration[CENTRE] += rate * min(max(offset, -step), step)
    calibration[VARIANCE] = (1 - rate) * (calibration[VARIANCE] + rate * offset * offset)
