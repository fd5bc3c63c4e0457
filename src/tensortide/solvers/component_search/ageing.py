"""How much a time step counts under a half-life."""

import numpy as np

from tensortide.tensor.entries import Entries

# Above zero, so that a weighted row can be divided by its weight again.
_MOST_HALVINGS = 40


def weight(age: np.ndarray | int, half_life: float | None) -> np.ndarray:
    """1 for the newest time step, whose age is 0."""
    return np.exp2(-np.minimum(age / (half_life or np.inf), _MOST_HALVINGS))


def weighted(entries: Entries, weights: np.ndarray) -> Entries:
    """The entries, each multiplied by the weight of its time step."""
    if weights[0] == 1:
        return entries
    factors = weights.astype(entries.values.dtype)[entries.cells[:, -1]]
    return entries._replace(values=entries.values * factors)
