"""The items that a user is likely to take up next, from the record of seen pairs.

Predicted counts are made up mostly of repeats, so they say little about that. The items that were
lately new to users with a similar history say much more. The names below take the given id for a
user and the ranked ones for items; any two modes will do.
"""

import numpy as np

from tensortide.core.selection import largest
from tensortide.query.view import View
from tensortide.state.schema.ranking import seen_pairs

# Only the newest pairs are read at each step, which bounds the work however large the record is.
_OWN_ITEMS = 256
_PAIRS_TO_FIND_NEIGHBOURS = 2**14
_PAIRS_THAT_VOTE = 2**15
_NEIGHBOURS = 1000
_PAIRS_IN_TREND = 2**18
# A pair counts a quarter once this share of the record is newer.
_FADING_SHARE = 0.1
_TREND_WEIGHT = 0.1


class Neighbours:
    def __init__(self, view: View, user_mode: int, item_mode: int) -> None:
        self._view, self._modes = view, (user_mode, item_mode)
        self._table = seen_pairs(user_mode, item_mode).get(view.state)
        self._by_user = view.partners(user_mode, item_mode)
        self._by_item = view.partners(item_mode, user_mode)

    def seen_by(self, user: int) -> np.ndarray:
        return self._by_user.at(self._by_user.latest(np.array([user]))[1])

    def shares(self, user: int) -> np.ndarray:
        """Each item's estimated share of the user's next new items. Row -1 gets the trend."""
        trend = self._view.cached(("trend", self._modes), self._trend)
        users, likeness = self._nearest(user)
        if not len(users):
            return trend.copy()
        owners, places = self._by_user.latest(users, _PAIRS_THAT_VOTE // len(users))
        votes = likeness[owners] * self._freshness(places)
        shares = trend * _TREND_WEIGHT
        votes *= (1 - _TREND_WEIGHT) / votes.sum()
        np.add.at(shares, self._by_user.at(places), votes.astype(shares.dtype))
        return shares

    def _nearest(self, user: int) -> tuple[np.ndarray, np.ndarray]:
        """Other users by the squared cosine of their items, of which rare ones count more."""
        items = np.sort(self._by_user.at(self._by_user.latest(np.array([user]), _OWN_ITEMS)[1]))
        owners, places = self._by_item.latest(
            items, _PAIRS_TO_FIND_NEIGHBOURS // max(1, len(items))
        )
        users, again = np.unique(self._by_item.at(places), return_inverse=True)
        overlaps = np.bincount(again, (self._by_item.counts[items] ** -0.5)[owners])
        likeness = np.where(users == user, -np.inf, overlaps**2 / self._by_user.counts[users])
        kept = np.sort(largest(likeness, _NEIGHBOURS))
        return users[kept], likeness[kept]

    def _trend(self) -> np.ndarray:
        """Each item's share of the pairs that were recorded last."""
        places = np.arange(max(0, self._table.size - _PAIRS_IN_TREND), self._table.size)
        size = self._view.shape[self._modes[1]]
        votes = np.bincount(self._by_user.at(places), self._freshness(places), size)
        return (votes / votes.sum()).astype(np.float32)

    def _freshness(self, places: np.ndarray) -> np.ndarray:
        size = self._table.size
        return 1 / np.square(1 + (size - places) / (_FADING_SHARE * size))
