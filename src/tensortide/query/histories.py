"""A view's histories and scorers, for the modes that `seen` in [events] names."""

from collections.abc import Sequence

import numpy as np

from tensortide.query.open_histories import with_open_events
from tensortide.query.view import View
from tensortide.ranking.features import Features
from tensortide.ranking.scoring import ItemScorer
from tensortide.state.history import Histories, merge_entries
from tensortide.state.schema.events import EVENTS
from tensortide.state.schema.ranking import BLEND, EXTENT, SLOTS, VECTORS

RANKING_PARTS = (SLOTS.part, VECTORS.part, BLEND.part)
"""What the names of all parts that rankings read start with."""


def recorded_modes(view: View) -> list[int]:
    def compute() -> list[int]:
        return EVENTS.get(view.state).seen_modes if EXTENT.exists(view.state) else []

    return view.cached("recorded", compute)


def recorded_with(view: View, mode: int) -> list[int]:
    """The modes that have histories of this one, from that with the most ids."""
    recorded = recorded_modes(view)
    others = [other for other in recorded if other != mode] if mode in recorded else []
    return sorted(others, key=lambda other: -len(view.state.ids[other]))


class Pair:
    """Two recorded modes, of which the first is given and the second ranked."""

    def __init__(self, view: View, user_mode: int, item_mode: int) -> None:
        self.view, self.user_mode, self.item_mode = view, user_mode, item_mode
        self._modes = user_mode, item_mode

    @property
    def features(self) -> Features:
        view = self.view
        return view.cached(
            ("features", self._modes),
            lambda: Features(view.state, *self._modes, recorded_modes(view)),
        )

    @property
    def scorer(self) -> ItemScorer:
        return self.view.cached(("scorer", self._modes), lambda: ItemScorer(self.features))

    def lengths(self, users: np.ndarray) -> np.ndarray:
        return self.view.history_lengths(self._modes, users)

    def entries(self, users: np.ndarray, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        return self.view.history_entries(self._modes, users, most)

    def entries_so_far(
        self, users: np.ndarray, names: Sequence[str], most: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """With the open events of `names`, which are the users' ids, also of those at row -1."""
        return with_open_events(self.view, self._modes, names, users, self.entries(users, most))

    def histories(
        self, users: np.ndarray, most: int | None = None, names: Sequence[str] = ()
    ) -> Histories:
        entries = self.entries_so_far(users, names, most)
        return merge_entries(len(users), *entries, self.features.newest)
