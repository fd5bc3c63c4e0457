"""Removing some rows of a mode from what is recorded for rankings."""

from itertools import permutations

import numpy as np

from tensortide.ranking.features import KINDS_TOLD_APART, kind_bits
from tensortide.ranking.learner import open_history
from tensortide.state import State
from tensortide.state.schema.events import EVENTS
from tensortide.state.schema.ranking import EXTENT, side_keys


def erase_from_histories(state: State, mode: int, rows: np.ndarray) -> None:
    """Empty their histories, take them out of all others, and off the Grams.

    The caller has to clear their vectors and activity afterwards.
    """
    modes = EVENTS.get(state).seen_modes
    if mode not in modes or not EXTENT.exists(state):
        return
    newest = EXTENT.get(state).newest
    bits = int(np.bitwise_or.reduce(kind_bits(rows[rows < KINDS_TOLD_APART])))
    for side in permutations(modes, 2):
        open_history(state, side, modes).erase(mode, rows, bits, newest)
        if side[0] == mode:
            keys = side_keys(*side)
            vectors = keys.vectors.get(state).read_or_zeros(rows).astype(np.float64)
            keys.gram.set(state, keys.gram.get(state) - vectors.T @ vectors)
