"""Ranking items for users from their histories. Needs no compiled code.

Of the state it reads only what belongs to the items, so it need not hold users or histories.
"""

from typing import NamedTuple

import numpy as np

from tensortide.ranking.features import (
    BROAD_TASTE,
    CONTEXT,
    CONTEXT_FEATURES,
    ITEM_FEATURES,
    NEW,
    NEWCOMER,
    RANK,
    REPEAT,
    TASTE_FEATURES,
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
        weights = features.weights(NEW, ITEM_FEATURES + TASTE_FEATURES)
        of_weighings, of_bands = np.split(weights[ITEM_FEATURES:], [WEIGHINGS])
        self._taste_weights = np.stack([of_weighings, BROAD_TASTE])
        self._bands = np.tensordot(of_bands, features.bands, 1)
        of_items = np.stack([weights[:ITEM_FEATURES], features.weights(NEWCOMER, ITEM_FEATURES)])
        self.priors = np.empty((2, count), np.float32)
        """For users with a history, and for those without."""
        self._all: dict[int, ItemsByPrior] = {}
        self.directions = np.empty((count, RANK), np.float32)
        for start in range(0, count, _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, count))
            self.priors[:, rows] = of_items @ features.of_items(rows)
            self.directions[rows] = features.directions(rows)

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
            weight = self.features.weights(CONTEXT + mode, CONTEXT_FEATURES)[0]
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
        sizes = np.diff(past.bounds)
        found = [Scored(past.owners[:0], past.partners[:0], past.ages[:0])]
        for kind, members in enumerate((sizes.nonzero()[0], (sizes == 0).nonzero()[0])):
            if len(members):
                entries = slice(0 if kind else None)
                skipped = Scored(
                    members.searchsorted(past.owners[entries]), past.partners[entries], past.ages
                )
                parts = self._items(kind, filters.allowed).best(
                    tastes[members], k, skipped, filters.denied
                )
                found += [part._replace(queries=members[part.queries]) for part in parts]
        if is_excluded is not True and len(past.owners):
            is_kept = np.ones(len(past.owners), bool) & ~np.asarray(is_excluded)
            if filters.allowed is not None:
                is_kept &= np.isin(past.partners, filters.allowed)
            if len(filters.denied):
                is_kept &= np.isin(past.partners, filters.denied, invert=True)
            scores = self._repeat_scores(past, own_tastes, contexts)
            found.append(Scored(past.owners[is_kept], past.partners[is_kept], scores[is_kept]))
        return best_of(found, k)

    def _repeat_scores(
        self, past: Histories, tastes: np.ndarray, contexts: dict[int, np.ndarray]
    ) -> np.ndarray:
        features, directions = self.features, self.directions.take(past.partners, axis=0)
        likeness = np.einsum("ij,ij->i", directions, tastes.take(past.owners, axis=0))
        of_repeats = features.of_repeats(past, self.priors[0, past.partners] + likeness)
        scores = features.weights(REPEAT, len(of_repeats)) @ of_repeats
        for mode, rows in contexts.items():
            weights = features.weights(CONTEXT + mode, CONTEXT_FEATURES)
            scores += weights @ features.of_repeats_in_context(past, mode, rows, directions)
        return scores

    def _items(self, kind: int, allowed: np.ndarray | None) -> ItemsByPrior:
        """In the order of one row of `priors`."""
        if allowed is not None:
            return ItemsByPrior(allowed, self.priors[kind], self.directions)
        if kind not in self._all:
            self._all[kind] = self._items(kind, self.features.active_rows())
        return self._all[kind]
