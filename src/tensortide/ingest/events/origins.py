"""From a few of a window's cells back to the events that made them."""

from collections.abc import Callable

import numpy as np

SourcesOf = Callable[[np.ndarray], np.ndarray]
"""Given cells as factor rows (count, order), the `first_sources` of a window's events."""

NO_SOURCE = np.iinfo(np.int64).max


def first_sources(coords: np.ndarray, sources: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For each of the cells, the smallest source of the events at `coords` that fall in it."""
    near = np.flatnonzero(np.isin(coords[:, 0], cells[:, 0]))
    for mode in range(1, cells.shape[1]):
        near = near[np.isin(coords[near, mode], cells[:, mode])]
    coords, sources = coords[near], sources[near]
    found = [sources[(coords == cell).all(axis=1)].min(initial=NO_SOURCE) for cell in cells]
    return np.array(found, np.int64)
