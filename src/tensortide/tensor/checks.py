"""Checks that read a whole batch, on all threads."""

import numpy as np
from numpy.typing import ArrayLike

from tensortide.core.limits import MAX_EVENTS_PER_WINDOW
from tensortide.core.losses import Loss, refused_values
from tensortide.errors import InputError
from tensortide.kernels.threads import PIECE, in_pieces


def as_values(loss: Loss, values: ArrayLike, count: int) -> np.ndarray:
    """`values` as an array of `count` numbers that the loss can take."""
    numbers = np.asarray(values)
    if numbers.shape != (count,):
        raise InputError(f"{count} cells need {count} values, not shape {numbers.shape}")
    if numbers.dtype.kind not in "biuf":
        raise InputError(f"values must be real numbers, not {numbers.dtype}")
    if count > MAX_EVENTS_PER_WINDOW:
        raise InputError(f"a batch holds at most {MAX_EVENTS_PER_WINDOW:,} entries")
    if any(in_pieces(_count_refused, PIECE, (numbers,), loss)):
        refused, wanted = refused_values(loss, numbers)
        position = int(refused.argmax())
        raise InputError(f"values[{position}] is {numbers[position]}, but {wanted}")
    return numbers


def smallest(indices: np.ndarray) -> int:
    return min(in_pieces(np.ndarray.min, PIECE, (indices,)))


def _count_refused(values: np.ndarray, loss: Loss) -> int:
    return int(np.count_nonzero(refused_values(loss, values)[0]))
