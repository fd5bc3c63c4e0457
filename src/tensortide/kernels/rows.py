"""Rows as kernels want them: padded with zeros to a multiple of 8 columns, and aligned."""

import numpy as np
from numpy.typing import DTypeLike

from tensortide.kernels.vectors import LANE

Lanes = tuple[int, ...]

_CACHE_LINE = 64


def padded_width(rank: int) -> int:
    return -(-rank // LANE) * LANE


def new_rows(count: int, width: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros (count, width)."""
    # Finding the address costs more than misalignment does on a few rows.
    if count < 512:
        return np.zeros((count, width), dtype)
    buffer = np.zeros(count * width + _CACHE_LINE, dtype)
    skip = -buffer.ctypes.data % _CACHE_LINE // buffer.itemsize
    return buffer[skip : skip + count * width].reshape(count, width)


def padded(matrix: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A copy of `matrix` (count, rank) that kernels can take."""
    count, rank = matrix.shape
    rows = new_rows(count, padded_width(rank), dtype)
    rows[:, :rank] = matrix
    return rows


def lanes_of(rows: np.ndarray) -> Lanes:
    """The argument that tells a kernel, at compile time, how wide these rows are."""
    return (0,) * (rows.shape[-1] // LANE)
