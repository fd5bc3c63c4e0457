"""Ranking the items that have no row yet, since all their events are in open windows."""

from collections.abc import Container
from itertools import islice

import numpy as np

from tensortide.query.histories import Pair
from tensortide.query.open_events import Segment, Uptake
from tensortide.ranking.features import cell_weights
from tensortide.state.id_rows import turnover


class OpenItems:
    """Each scores as an item without a direction that its users first had in the newest window.

    Of those that are `allowed` and not `denied`, the `count` with the most users can be listed.
    """

    def __init__(
        self, pair: Pair, count: int, allowed: list[str] | None, denied: Container[str]
    ) -> None:
        self._pair, self._count, self._allowed, self._denied = pair, count, allowed, denied
        self._users = users_of_unknown(pair)
        self.most = sum(map(len, self._users))
        """There are no more of them than this."""
        self.names, self.scores = self._score(count)
        """The scores are (2, items): for users with a history, and for those without."""

    def merged(
        self, ids: list[str], scores: np.ndarray, is_newcomer: bool, seen: set[str]
    ) -> tuple[list[str], np.ndarray]:
        """One user's ranking with these items in it, but for the `seen` ones."""
        names, priors = self.names, self.scores
        if not seen.isdisjoint(names):
            names, priors = self._score(self._count + len(seen))
        kept = [place for place, name in enumerate(names) if name not in seen]
        ids = ids + [names[place] for place in kept]
        scores = np.append(scores, priors[int(is_newcomer), kept])
        best = np.argsort(-scores, kind="stable")[: self._count]
        return [ids[place] for place in best.tolist()], scores[best]

    def _score(self, count: int) -> tuple[list[str], np.ndarray]:
        found: dict[str, tuple[float, ...]] = {}
        for counts in self._users:
            named = counts if self._allowed is None else filter(counts.get, self._allowed)
            usable = (name for name in named if name not in self._denied)
            for name in islice(usable, count if self._allowed is None else None):
                if name not in found:
                    parts = (each[name] for each in self._users if name in each)
                    found[name] = tuple(map(sum, zip(*parts, strict=True)))
        if not found:
            return [], np.zeros((2, 0))
        return list(found), self._pair.scorer.debut_priors(*np.array(list(found.values())).T)


def users_of_unknown(pair: Pair) -> list[Uptake]:
    """For each segment of the open events that has unknown items."""
    view, mode, found = pair.view, pair.item_mode, []
    ids = len(view.state.ids[mode]), turnover(view.state, mode)
    for segment in view.open_events.segments:
        checked, users = segment.unknown.get((pair.user_mode, mode), (None, None))
        if users is None or checked != ids:
            users = _count_users(segment, pair) if users is None else users
            rows = view.find(mode, list(users)).tolist()
            users = {name: n for (name, n), row in zip(users.items(), rows, strict=True) if row < 0}
            segment.unknown[pair.user_mode, mode] = ids, users
        found += [users] if users else []
    return found


def _count_users(segment: Segment, pair: Pair) -> Uptake:
    keys = segment.records["keys"].astype(np.uint64)
    cells = keys[:, pair.item_mode] << 32 | keys[:, pair.user_mode]
    cells, places = np.unique(cells, return_index=True)
    _, owners, sizes = np.unique(cells.astype(np.uint32), return_inverse=True, return_counts=True)
    _, firsts, users = np.unique(cells >> 32, return_index=True, return_counts=True)
    weights = np.add.reduceat(cell_weights(sizes)[owners], firsts)
    order = np.argsort(-weights, kind="stable")
    names = segment.names(pair.item_mode, places[firsts[order]])
    counts = zip(users[order].tolist(), weights[order].tolist(), strict=True)
    return dict(zip(names, counts, strict=True))
