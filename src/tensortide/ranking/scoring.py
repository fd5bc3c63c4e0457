"""Ranking items for users from their histories. Needs no compiled code.

Of the state it reads only what belongs to the items, so it need not hold users or histories.
"""

from typing import NamedTuple

import numpy as np

from tensortide.ranking.features import (
    BROAD_TASTE,
    CONTEXT,
    ITEM_FEATURES,
    NEW,
    NEWCOMER,
    RANK,
    REPEAT,
    REPEAT_ITEM_FEATURES,
    WEIGHINGS,
    Features,
    sum_by_owner,
)
from tensortide.ranking.selection import ItemsByPrior, Scored, best_of
from tensortide.state.history import Histories

_ROWS_AT_ONCE = 4096


class Filters(NamedTuple):
    allowed: np.ndarray | None = None
    """Distinct rows, or None for all."""
    denied: np.ndarray = np.arange(0)


class ItemScorer:
    """One version's items, ready to be ranked. It reads the state, which must not move on."""

    def __init__(self, features: Features) -> None:
        self.features, count = features, features.items
        of_new, of_weighings, of_bands = np.split(
            features.weights(NEW), np.cumsum([ITEM_FEATURES, WEIGHINGS])
        )
        self._taste_weights = np.stack([of_weighings, BROAD_TASTE])
        self._bands = np.tensordot(of_bands, features.bands, 1)
        of_newcomers, of_their_items = np.split(features.weights(NEWCOMER), [ITEM_FEATURES])
        self._prior_weights = np.stack([of_new, of_newcomers])
        self._repeat_weights = features.weights(REPEAT)
        self.priors = np.empty((2, count), np.float32)
        """For users with a history, and for those without."""
        self._of_repeated = np.empty((count, len(REPEAT_ITEM_FEATURES)), np.float32)
        self._all: dict[int, ItemsByPrior] = {}
        self.directions = np.empty((count, RANK), np.float32)
        for start in range(0, count, _ROWS_AT_ONCE):
            piece = slice(start, min(start + _ROWS_AT_ONCE, count))
            found = features.of_items(rows := np.arange(piece.start, piece.stop))
            self.priors[:, piece] = self._prior_weights @ found
            self._of_repeated[piece] = found[REPEAT_ITEM_FEATURES].T
            self.directions[piece] = features.directions(rows)
        self.priors[1] += of_their_items @ features.among_newcomers(np.arange(count))

    def debut_priors(self, users: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """As `priors`, for items without a row; see `Features.of_debuts`."""
        return self._prior_weights @ self.features.of_debuts(users, cells)

    def tastes(
        self, past: Histories, contexts: dict[int, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each owner's taste (owners, rank), and the part of it that their history gives.

        `contexts` has, by mode, a row for each owner or -1.
        """
        weights = self._taste_weights @ self.features.of_tastes(past)
        plain, broad = sum_by_owner(past.bounds, weights, self.directions, past.partners)
        tastes = own = plain + broad @ self._bands
        for mode, rows in contexts.items():
            weight = self.features.weights(CONTEXT + mode)[0]
            tastes = tastes + weight * self.features.context_tastes(mode, rows)
        return tastes, own

    def best(
        self,
        past: Histories,
        contexts: dict[int, np.ndarray],
        k: int,
        filters: Filters,
        is_excluded: np.ndarray | bool,
    ) -> Scored:
        """The k best items of each owner. `is_excluded` leaves out some or all of their entries."""
        tastes, own_tastes = self.tastes(past, contexts)
        has_history = past.bounds[1:] > past.bounds[:-1]
        found = [nothing := Scored(past.owners[:0], past.partners[:0], past.ages[:0])]
        for kind, members in enumerate((has_history.nonzero()[0], (~has_history).nonzero()[0])):
            if len(members):
                places = (
                    past.owners
                    if len(members) == len(tastes)
                    else members.searchsorted(past.owners)
                )
                skipped = nothing if kind else Scored(places, past.partners, past.ages)
                items = self._items(kind, filters.allowed)
                parts = items.best(tastes[members], k, skipped, filters.denied)
                found += [Scored(members[part.queries], part.rows, part.scores) for part in parts]
        if is_excluded is not True and len(past.owners):
            own = Scored(
                past.owners, past.partners, self._repeat_scores(past, own_tastes, contexts)
            )
            masks = [] if is_excluded is False else [~np.asarray(is_excluded)]
            if filters.allowed is not None:
                masks.append(np.isin(past.partners, filters.allowed))
            if len(filters.denied):
                masks.append(np.isin(past.partners, filters.denied, invert=True))
            if masks:
                is_kept = np.all(masks, axis=0)
                own = Scored._make(column[is_kept] for column in own)
            found.append(own)
        return best_of(found, k)

    def _repeat_scores(
        self, past: Histories, tastes: np.ndarray, contexts: dict[int, np.ndarray]
    ) -> np.ndarray:
        features, directions = self.features, self.directions.take(past.partners, axis=0)
        likeness = np.einsum("ij,ij->i", directions, tastes.take(past.owners, axis=0))
        as_new = self.priors[0].take(past.partners) + likeness
        of_items = self._of_repeated.take(past.partners, axis=0).T
        scores = self._repeat_weights @ features.of_repeats(past, as_new, of_items)
        for mode, rows in contexts.items():
            weights = features.weights(CONTEXT + mode)
            scores += weights @ features.of_repeats_in_context(past, mode, rows, directions)
        return scores

    def _items(self, kind: int, allowed: np.ndarray | None) -> ItemsByPrior:
        """In the order of one row of `priors`."""
        if allowed is not None:
            return ItemsByPrior(allowed, self.priors[kind], self.directions)
        if kind not in self._all:
            self._all[kind] = self._items(kind, self.features.active_rows())
        return self._all[kind]
