"""Turning a measurement into a score: -log10 of the chance that a usual window goes as far."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from tensortide.anomalies.layout import EXPECTED_ANSCOMBE, UNSET
from tensortide.kernels.jit import inlined, kernel

CLIP = 3.0
"""An amount counts as at most this many spreads out, so that an anomaly does not hide the next."""

# So many earlier windows tell how far a measurement usually strays.
_HISTORY = 336
# Real streams have heavier tails than a normal distribution, however long their history.
_MOST_FREEDOM = 24.0
# Measurements beyond so many spreads are left out of the spread, unless they are common.
_OUTLYING = 4.0
_SPREADS_PER_MEAN = 1.25
_STRONGEST = 3


@register_jitable
def anscombe(amount: Any, noise_floor: float) -> Any:
    """The Anscombe transform, after which Poisson noise has variance 1.

    `noise_floor` is 1 for counts, otherwise 0.
    """
    return 2 * np.sqrt(amount + 0.375 * noise_floor)


def inverse_anscombe(transformed: float, noise_floor: float) -> float:
    return max(transformed**2 / 4 - 0.375 * noise_floor, 0.0)


@inlined
def keep_largest(largest: np.ndarray, value: float) -> int:
    """Insert into a descending array. Returns the place; the array's length if it is too small."""
    place = len(largest)
    while place > 0 and value > largest[place - 1]:
        if place < len(largest):
            largest[place] = largest[place - 1]
        place -= 1
    if place < len(largest):
        largest[place] = value
    return place


@kernel
def strongest(deviations: np.ndarray) -> float:
    """The root mean square of the few largest, which sees a block as well as a single cell."""
    largest = np.zeros(_STRONGEST)
    for deviation in deviations:
        if deviation * deviation > largest[-1]:
            keep_largest(largest, deviation * deviation)
    return math.sqrt(largest.sum() / _STRONGEST)


@kernel
def usual_range(
    past: np.ndarray, column: int, size: float, centred: bool
) -> tuple[float, float, float]:
    """The centre and spread of a measurement, and how many windows they rest on.

    Noise grows with a window's size, so those of like size count most, and so do recent ones.
    """
    weights, values = np.empty(_HISTORY), np.empty(_HISTORY)
    count, total, squares, centre, spread = 0, 0.0, 0.0, 0.0, 0.0
    for row in range(max(len(past) - _HISTORY, 0), len(past)):
        value, other = past[row, column], past[row, EXPECTED_ANSCOMBE]
        if value != UNSET:
            likeness = (2 * size * other + 1e-300) / (size**2 + other**2 + 1e-300)
            weight = (likeness**8 + 1e-4) / (1 + 5 * (len(past) - row) / _HISTORY)
            weights[count], values[count] = weight, value
            count, total, squares = count + 1, total + weight, squares + weight**2
            centre += weight * value
    if not count:
        return 0.0, 0.0, 0.0
    centre = centre / total if centred else 0.0
    for i in range(count):
        spread += _SPREADS_PER_MEAN * weights[i] * abs(values[i] - centre) / total
    for _ in range(4):
        kept, shift, variance = 1e-300, 0.0, 0.0
        for i in range(count):
            offset = values[i] - centre
            weight = weights[i] if abs(offset) <= _OUTLYING * spread else 0.0
            kept, shift = kept + weight, shift + weight * offset
            variance += weight * offset**2
        centre += shift / kept if centred else 0.0
        spread = math.sqrt(variance / kept)
    return centre, spread, total**2 / squares


def surprise(deviation: float, spread: float, windows: float) -> float:
    """The score of straying this far to either side, under Student's t.

    Its tails are the heavier the fewer the windows, which keeps a stream's start quiet.
    """
    if windows < 2 or spread <= 0:
        return 0.0
    freedom = min(windows / 2, _MOST_FREEDOM)
    # Wallace's approximation gives the normal deviate with the same tail.
    normal = math.sqrt((freedom - 0.5) * math.log1p((deviation / spread) ** 2 / freedom))
    return -math.log10(max(math.erfc(normal / math.sqrt(2)), 1e-300))


def best_of(score: float, checks: int) -> float:
    """The score of the highest of several checks, each of which had its chance."""
    chance = 10**-score
    return -math.log10(-math.expm1(checks * math.log1p(-chance))) if chance < 1 else 0.0
