"""Samples of items that stand for all of them in a lesson.

Each is sorted, and comes with the log of how many items each of its own stands for.
"""

import numpy as np

from tensortide.ranking.features import ITEM_FEATURES, NEW, Features
from tensortide.state.table import Table

_DRAWS, _LIKELY = 1536, 192
_UNIFORM_SHARE = 0.25
# Lessons stress the top of a ranking, so an item's chance rises faster than its probability.
_SHARPNESS = 1.5

Rivals = tuple[np.ndarray, np.ndarray]


def recent_rivals(items: int, latest: Table | None, rng: np.random.Generator) -> Rivals:
    """Mostly from the items of the `latest` cells."""
    if items <= _DRAWS:
        return np.arange(items), np.zeros(items, np.float32)
    pool = np.sort(latest.data[:, 0]) if latest else np.arange(0)
    pool = pool[pool >= 0]
    uniform = int(_DRAWS * _UNIFORM_SHARE) if len(pool) else _DRAWS

    def evenly(size: int, draws: int) -> np.ndarray:
        return ((np.arange(draws) + rng.random()) * size / max(draws, 1)).astype(int)

    drawn = np.append(evenly(items, uniform), pool[evenly(len(pool), _DRAWS - uniform)])
    rows, draws = np.unique(drawn, return_counts=True)
    in_pool = pool.searchsorted(rows, "right") - pool.searchsorted(rows)
    expected = uniform / items + (_DRAWS - uniform) * in_pool / max(len(pool), 1)
    return rows, np.log(draws / expected).astype(np.float32)


def likely_rivals(rivals: Rivals, features: Features, rng: np.random.Generator) -> Rivals:
    """Fewer of them, drawn by their priors, so that none near the top is missing."""
    rows, log_weights = rivals
    if len(rows) <= _LIKELY:
        return rivals
    priors = features.weights(NEW)[:ITEM_FEATURES] @ features.of_items(rows)
    sizes = np.exp(np.maximum(_SHARPNESS * (priors - priors.max()), -30) + log_weights, dtype=float)
    # The scale at which the chances, none above 1, add up to the number wanted.
    without_largest = np.sort(sizes).cumsum()[: -_LIKELY - 1 : -1]
    chances = np.minimum(sizes * ((_LIKELY - np.arange(_LIKELY)) / without_largest).max(), 1)
    is_drawn = np.diff(np.floor(chances.cumsum() + rng.random()), prepend=0) > 0
    return rows[is_drawn], (log_weights - np.log(chances))[is_drawn].astype(np.float32)
