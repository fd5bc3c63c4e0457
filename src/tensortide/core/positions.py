"""Sets of non-negative integers, such as rows, held as arrays."""

import numpy as np


def distinct(numbers: np.ndarray) -> np.ndarray:
    """Sorted, and each once. np.unique hashes integers, which is many times slower."""
    numbers = np.sort(numbers)
    return numbers[np.diff(numbers, prepend=-1) > 0]


def in_ranges(stops: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The `lengths[i]` numbers just below each `stops[i]`, one range after another."""
    return np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum())
