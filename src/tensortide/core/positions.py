"""Sets of non-negative integers, such as rows, held as arrays."""

import numpy as np


def distinct(numbers: np.ndarray) -> np.ndarray:
    """Sorted, and each once. np.unique hashes integers, which is many times slower."""
    numbers = np.sort(numbers)
    return numbers[np.diff(numbers, prepend=-1) > 0]


def in_ranges(stops: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """The `lengths[i]` numbers just below each `stops[i]`, one range after another."""
    return np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum())


def joined(starts: np.ndarray, stops: np.ndarray, gap: int = 0) -> np.ndarray:
    """Ranges that are not empty as sorted rows of start and stop, joined unless more than `gap`
    numbers part them. The starts are sorted, and so are the stops, each by themselves."""
    if not len(starts):
        return np.empty((0, 2), np.int64)
    ends = np.flatnonzero(starts[1:] - stops[:-1] > gap)
    runs = np.empty((len(ends) + 1, 2), np.int64)
    runs[0, 0], runs[1:, 0] = starts[0], starts[ends + 1]
    runs[:-1, 1], runs[-1, 1] = stops[ends], stops[-1]
    return runs


def union(runs: np.ndarray, gap: int = 0) -> np.ndarray:
    """`joined`, for rows of start and stop in any order."""
    return joined(np.sort(runs[:, 0]), np.sort(runs[:, 1]), gap)


def in_runs(runs: np.ndarray) -> np.ndarray:
    """The numbers from each row's start to its stop."""
    return in_ranges(runs[:, 1], runs[:, 1] - runs[:, 0])


def cut_at_multiples(runs: np.ndarray, step: int) -> np.ndarray:
    """The same numbers, in runs of which none goes across a multiple of `step`."""
    ends = (runs[:, 1] - 1) // step + 1
    counts = ends - runs[:, 0] // step
    cut, floors = runs.repeat(counts, axis=0), in_ranges(ends, counts) * step
    np.maximum(cut[:, 0], floors, out=cut[:, 0])
    np.minimum(cut[:, 1], floors + step, out=cut[:, 1])
    return cut
