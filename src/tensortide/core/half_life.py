"""How much a time step counts under a half-life. Without one, every step counts 1."""

import math

import numpy as np

LEAST_WEIGHT = 2.0**-40


def age_weight(
    age: np.ndarray | float, half_life: float | None, least: float = LEAST_WEIGHT
) -> np.ndarray:
    """1 for the newest time step, whose age is 0.

    No weight is below `least`, so that a weighted row can be divided by its weight again.
    """
    return np.maximum(np.exp2(age / -(half_life or math.inf)), least)


def total_weight(youngest: int, oldest: int, half_life: float | None) -> float:
    """The integral of `age_weight` between two ages."""
    if half_life is None:
        return oldest - youngest
    rate = math.log(2) / half_life
    # A difference of two weights would be all rounding under a long half-life.
    lost = -math.expm1(rate * (youngest - oldest))
    return float(age_weight(youngest, half_life, 0.0)) * lost / rate
