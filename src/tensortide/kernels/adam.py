"""A step of ADAM (Kingma and Ba, 2015) on rows that may each have taken a different number."""

import math

import numpy as np

from tensortide.kernels.jit import kernel

_BETA_1, _BETA_2 = 0.9, 0.999
# Only keeps 0 / 0 away. The usual 1e-8 would tie the steps to the scale of the data.
_EPSILON = 1e-300


@kernel
def adam_step(
    rows: np.ndarray,
    gradient: np.ndarray,
    moments: np.ndarray,
    rates: np.ndarray,
    floors: np.ndarray,
) -> None:
    """Move each row by about its rate, but not below its floor.

    A row of `moments` (count, 2, rank + 1) has the running means of the gradient and of its square.
    Their last columns are those of the constant 1, which correct the bias of starting from zero.
    """
    rank = moments.shape[2] - 1
    for i in range(len(rows)):
        row, slopes, means, squares = rows[i], gradient[i], moments[i, 0], moments[i, 1]
        means[rank] = _BETA_1 * means[rank] + (1 - _BETA_1)
        squares[rank] = _BETA_2 * squares[rank] + (1 - _BETA_2)
        rate, floor = rates[i] * math.sqrt(squares[rank]) / means[rank], floors[i]
        for r in range(rank):
            means[r] = _BETA_1 * means[r] + (1 - _BETA_1) * slopes[r]
            squares[r] = _BETA_2 * squares[r] + (1 - _BETA_2) * slopes[r] * slopes[r]
            row[r] = max(row[r] - rate * means[r] / (math.sqrt(squares[r]) + _EPSILON), floor)
