"""Removing some rows of a mode from what is recorded for rankings."""

from itertools import permutations

import numpy as np

from tensortide.core.positions import distinct
from tensortide.ranking.features import KINDS_TOLD_APART, kind_bits
from tensortide.solvers.implicit.history import HistoryWriter
from tensortide.state import State
from tensortide.state.history import KINDS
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
    others = [other for other in modes if other != mode]
    for other in others:
        keys = side_keys(mode, other)
        own, partners = (
            HistoryWriter(state, side[:3], 1, len(modes) - 2)
            for side in (keys, side_keys(other, mode))
        )
        entries = own.erase(rows[rows < own.slots.size], newest)
        partners.erase_partners(distinct(entries[:, 0].astype(np.int64)), 0, rows, newest)
        vectors = keys.vectors.get(state).read_or_zeros(rows).astype(np.float64)
        keys.gram.set(state, keys.gram.get(state) - vectors.T @ vectors)
    if bits := np.bitwise_or.reduce(kind_bits(rows[rows < KINDS_TOLD_APART])):
        for pair in permutations(others, 2):
            table = side_keys(*pair).entries.get(state)
            column = table.data[:, 1 + KINDS + [n for n in modes if n not in pair].index(mode)]
            table.mark(places := np.flatnonzero(column & bits))
            column[places] &= ~bits
