"""What a score is made of. The learner and the readers both take it from here.

The names take the given id for a user and the ranked ones for items; any two modes will do. An item
that is new to the user scores

    prior + direction · taste,

where the prior weighs the item's features, its direction comes from its factor row, and the user's
taste is a weighted sum of the directions of their items. An item that the user has had is scored
from that and from the pair's own past.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from tensortide.state import State
from tensortide.state.history import (
    NUMBERS,
    SLOT_COLUMNS,
    Histories,
    ages_of,
    as_stamps,
    make_entries,
    merge_entries,
    partner_counts,
)
from tensortide.state.schema.ranking import BLEND, CONTEXTS, EXTENT, side_keys

RANK = 32
HALF_LIVES = np.array([0.5, 2, 8, 48, 400, np.inf])
ALL_TIME = len(HALF_LIVES) - 1
ACTIVITY_COLUMNS = len(HALF_LIVES) + 2
KINDS_TOLD_APART = 31
"""Rows of a third mode from this one on share the last bit."""
NEW, REPEAT, NEWCOMER, CONTEXT = range(4)
"""The blends. That of context mode n is number CONTEXT + n."""

_BAND_EDGES = (0, 1, 5, 14)
ITEM_FEATURES, WEIGHINGS, CONTEXT_FEATURES = 12, 8, 3
TASTE_FEATURES = WEIGHINGS + len(_BAND_EDGES) - 1
REPEAT_ITEM_FEATURES = [0, 1, 2, 5, 6, 10, 11]
BROAD_TASTE = np.array([1, 1, 0, 0, 1, 0, 0, 0], np.float32)
"""The sum of weighings whose part in each of `Features.bands` is a further feature."""

_PAIR_FEATURES, _WEIGHED_KINDS = 16, 4
_NEWCOMERS_HALF_LIVES = np.array([[2], [26]], np.float32)
_BEST_GAINS = (1 / np.log2(np.arange(10) + 2)).cumsum()
_FADING_RATES = (-np.log(2) / HALF_LIVES[:, None]).astype(np.float32)
# Added to an item's counts, so that their logarithms are finite.
_FEW = 0.3
# Vectors whose square is below this share of the mean are mostly noise, and get short directions.
_LEAST_SQUARE = 0.02
# The fixed costs of one dense product and of making a sparse matrix, in entries.
_ENTRIES_WORTH_A_PRODUCT, _ENTRIES_WORTH_A_MATRIX = 64, 1280
_CONTEXT_SHRINKAGE = 30
# By blend and feature. They serve until a stream has taught its own.
_PRIOR_WEIGHTS = {
    NEW: {0: 0.6, 1: 0.3, 2: 0.4, 3: -0.1, 4: -0.1, 5: -0.1, 10: -0.3}
    | {12: 3.0, 13: 0.8, 14: 1.3, 16: 0.7, 17: 0.5, 19: 0.6, 20: -0.9, 21: 0.3, 22: 0.3},
    REPEAT: {7: 0.8, 8: 0.3, 9: 1.0, 12: 1.0},
    NEWCOMER: {0: 0.4, 1: 0.3, 2: 0.2, 12: 0.1, 13: 0.2},
}


class Features:
    """Of one version of a state, for ranking `item_mode` given `user_mode`."""

    def __init__(self, state: State, user_mode: int, item_mode: int, recorded: list[int]) -> None:
        self._recorded, self.entry_width = recorded, entry_width(recorded)
        self._state, self.user_mode, self.item_mode = state, user_mode, item_mode
        self._keys, extent = side_keys(item_mode, user_mode), EXTENT.get(state)
        self._slots = self._keys.slots.get(state)
        self.newest, self.items = extent.newest, self._slots.size
        self._gram = self._keys.gram.get(state)
        self._short = float(_LEAST_SQUARE * self._gram.trace() / self.items + 1e-12)
        count, total, squares = extent.value_sums
        self.mean_value = total / max(count, 1)
        self._value_scale = (max(squares / max(count, 1) - self.mean_value**2, 0) + 1e-4) ** -0.5

    def weights(self, part: int) -> np.ndarray:
        stored = BLEND.at(mode=self.item_mode, other=self.user_mode, part=part).find(self._state)
        return (self.prior_weights(part) if stored is None else stored[0]).astype(np.float32)

    def prior_weights(self, part: int) -> np.ndarray:
        """Where a blend starts."""
        kinds = _WEIGHED_KINDS * (len(self._recorded) - 2)
        counts = {
            NEW: ITEM_FEATURES + TASTE_FEATURES,
            REPEAT: len(REPEAT_ITEM_FEATURES) + _PAIR_FEATURES + kinds,
            NEWCOMER: ITEM_FEATURES + len(_NEWCOMERS_HALF_LIVES),
        }
        weights, known = np.zeros(counts.get(part, CONTEXT_FEATURES)), _PRIOR_WEIGHTS.get(part, {})
        weights[list(known)] = list(known.values())
        return weights

    def history(self, entries: np.ndarray, recent: np.ndarray) -> Histories:
        """One user's, from their stored entries and the items that they have had since.

        Those count as one more window, of cells with the usual value and of every kind.
        """
        newest = self.newest + bool(len(recent))
        if len(recent):
            values, kinds = np.full(len(recent), self.mean_value), [-1] * (len(self._recorded) - 2)
            entries = np.vstack([entries, make_entries([recent], newest, values, kinds)])
        return merge_entries(1, np.zeros(len(entries), np.int64), entries, newest)

    def active_rows(self) -> np.ndarray:
        """The items that have had a cell."""
        return np.flatnonzero(self._slots.data[:, SLOT_COLUMNS + ALL_TIME])

    def is_known(self, rows: np.ndarray) -> np.ndarray:
        """Whether each has had a cell. A new item may have the row of an erased one."""
        return self._slots.read_or_zeros(rows)[:, SLOT_COLUMNS + ALL_TIME] != 0

    def of_items(self, rows: np.ndarray) -> np.ndarray:
        """(features, rows): how much each item has been taken up, lately and ever, and again."""
        slots = self._slots.read(rows)
        return self._of_activity(slots[:, SLOT_COLUMNS:], partner_counts(slots))

    def of_debuts(self, users: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The same for items that so many users have had in the newest window, and none before.
        `cells` is the sum of their `cell_weights`."""
        activity = np.full((len(users), ACTIVITY_COLUMNS), as_stamps(self.newest))
        activity.view(np.float32)[:, : len(HALF_LIVES)] = cells[:, None]
        return self._of_activity(activity, users)

    def _of_activity(self, activity: np.ndarray, users: np.ndarray) -> np.ndarray:
        stored, spans = np.ascontiguousarray(activity.T), len(HALF_LIVES)
        ages, found = (
            ages_of(stored[spans:], self.newest),
            np.empty((ITEM_FEATURES, len(activity)), "f4"),
        )
        # exp is several times faster than exp2, and the floor keeps subnormal numbers away.
        counts = np.exp(np.maximum(_FADING_RATES * ages[0], -40), out=found[:spans])
        counts *= stored[:spans].view(np.float32)
        counts += _FEW
        np.log(counts, out=counts)
        found[spans : spans + 2] = np.log(ages + 1)
        found[spans + 2 : -2] = np.square(counts[1::4]) / 8
        # Cells for each user. A busy user's cell counts about a quarter.
        found[-2] = np.log((stored[ALL_TIME].view(np.float32) + 1) / (users / 4 + 1))
        found[-1] = np.square(found[-2])
        return found

    def among_newcomers(self, rows: np.ndarray) -> np.ndarray:
        """(features, rows), which ascend: how much new users have taken each, lately and before."""
        counts = np.zeros((len(_NEWCOMERS_HALF_LIVES), len(rows)), np.float32)
        if table := self._keys.newcomers.find(self._state):
            places = rows.searchsorted(table.data[:, 0]).clip(max=len(rows) - 1)
            is_asked = rows[places] == table.data[:, 0]
            places, cells = places[is_asked], table.data[is_asked]
            halvings = ages_of(cells[:, 1], self.newest) / _NEWCOMERS_HALF_LIVES
            weights = cells.view(np.float32)[:, 2] * np.exp2(-np.minimum(halvings, 40))
            counts[:] = [np.bincount(places, faded, len(rows)) for faded in weights]
        return np.log1p(counts / _FEW)

    def directions(self, rows: np.ndarray) -> np.ndarray:
        """(rows, rank), of length 1 at most."""
        vectors = self._keys.vectors.get(self._state).read(rows)
        vectors *= ((np.einsum("ij,ij->i", vectors, vectors) + self._short) ** -0.5)[:, None]
        return vectors

    @cached_property
    def bands(self) -> np.ndarray:
        """(bands, rank, rank): projections on the strongest component, the next few, and so on.

        How many components are more than noise differs among streams, so each band has a weight.
        """
        axes = np.linalg.eigh(self._gram)[1][:, ::-1].astype(np.float32)
        return np.stack([axes[:, a:b] @ axes[:, a:b].T for a, b in pairwise(_BAND_EDGES)])

    def of_tastes(self, past: Histories) -> np.ndarray:
        """(features, entries): ways to weigh a user's items, from all alike to the latest alone."""
        sizes = np.diff(past.bounds)
        firsts, sizes = past.bounds[:-1][sizes > 0], sizes[sizes > 0]
        idle = np.minimum.reduceat(past.ages, firsts)
        lags = past.ages - idle.repeat(sizes)
        shapes = np.empty((4, len(lags)), np.float32)
        shapes[0], shapes[1] = np.sqrt(past.counts), 1 / (1 + lags / 4)
        shapes[2], shapes[3] = 1 / np.square(1 + lags), self._standard(past.values)
        totals = np.add.reduceat(shapes, firsts, axis=1)
        totals[3] = sizes
        scales = np.array([1 / (totals + 1), 0.25 / np.sqrt(totals + 1)])
        found = (shapes * scales.repeat(sizes, axis=2)).reshape(8, len(lags))
        found[7] = found[2] / (1 + idle).repeat(sizes)
        return found

    def of_repeats(self, past: Histories, as_new: np.ndarray, of_items: np.ndarray) -> np.ndarray:
        """(features, entries), from what each item would score if it were new, and from its
        `REPEAT_ITEM_FEATURES`."""
        sizes, kinds = np.diff(past.bounds), past.kinds.shape[1] * _WEIGHED_KINDS
        cells, recent = (
            np.bincount(past.owners, a, len(sizes)) for a in (past.counts, past.recent)
        )
        users = np.log([sizes + 1, (cells - sizes + 0.5) / (cells + 2), recent + 0.1])
        both = np.empty((len(of_items) + _PAIR_FEATURES + kinds, len(as_new)), np.float32)
        both[: len(of_items)], found = of_items, both[len(of_items) :]
        found[0], found[1], found[2], found[3] = as_new, past.counts, past.recent + 1, past.ages + 1
        np.log(found[1:4], out=found[1:4])
        found[4], found[5], found[6] = past.ages == 0, 4 / (past.ages + 4), past.counts == 1
        found[7], found[8] = self._standard(past.values), 1
        found[9:12] = users.astype(np.float32).repeat(sizes, axis=1)
        # The less a pair has occurred, the more is told by the item's popularity and repeat rate.
        found[12:15] = np.array([as_new, of_items[2], of_items[5]]) / past.counts
        found[15] = (of_items[1] - of_items[3]) * found[1]
        for kind in range(kinds):
            found[_PAIR_FEATURES + kind] = (
                past.kinds[:, kind // _WEIGHED_KINDS] >> kind % _WEIGHED_KINDS & 1
            )
        return both

    def of_repeats_in_context(
        self, past: Histories, mode: int, rows: np.ndarray, directions: np.ndarray
    ) -> np.ndarray:
        """(features, entries), for each owner's row of a context mode. The first feature is for new
        items: their direction times the context's taste."""
        found = np.zeros((CONTEXT_FEATURES, len(directions)), np.float32)
        found[1] = np.einsum("ij,ij->i", directions, self.context_tastes(mode, rows)[past.owners])
        given = rows[past.owners]
        if (occurred := self.has_occurred(past, mode, given[:, None])) is not None:
            found[2] = ~occurred & (given >= 0)
        return found

    def context_tastes(self, mode: int, rows: np.ndarray) -> np.ndarray:
        """(rows, rank): how the items in each context differ from all. Zero for an unknown one."""
        key = CONTEXTS.at(ranked=self.item_mode, other=self.user_mode, mode=mode)
        if (table := key.find(self._state)) is None:
            return np.zeros((len(rows), RANK), np.float32)
        stored = table.read_or_zeros(rows)
        return stored[:, :-1] * (stored[:, -1:] / (stored[:, -1:] + _CONTEXT_SHRINKAGE))

    def has_occurred(self, past: Histories, mode: int, rows: np.ndarray) -> np.ndarray | None:
        """For each entry, whether it has occurred with its row of a third mode, or with any of a
        row of them. None if the mode is not recorded."""
        further = [n for n in self._recorded if n not in (self.user_mode, self.item_mode)]
        if mode not in further:
            return None
        bits = np.where(rows < 0, 0, kind_bits(np.maximum(rows, 0)))
        return past.kinds[:, further.index(mode)] & np.bitwise_or.reduce(bits, axis=-1) != 0

    def _standard(self, values: np.ndarray) -> np.ndarray:
        standard = (values - self.mean_value) * self._value_scale
        # A migrated entry has no value.
        standard[np.isnan(standard)] = 0
        return np.minimum(np.maximum(standard, -3), 3)


def entry_width(recorded: list[int]) -> int:
    """The columns of an entry of a history, where these modes are recorded."""
    return len(recorded) - 1 + NUMBERS


def scaled_values(values: np.ndarray) -> np.ndarray:
    """Values as histories hold them. An order of 80,000 units should not outweigh all others."""
    sizes = np.abs(values, dtype=np.float32)
    return np.copysign(np.log1p(sizes, out=sizes), values, out=sizes, casting="same_kind")


def cell_weights(cells: np.ndarray) -> np.ndarray:
    """What each cell counts, of a user with so many in a window: as much as listing it would add
    to their NDCG@10. So a busy user counts more than others, but not in proportion."""
    return 1 / _BEST_GAINS.take(cells.astype(int) - 1, mode="clip")


def kind_bits(rows: np.ndarray) -> np.ndarray:
    return (1 << np.minimum(rows, KINDS_TOLD_APART)).astype(np.int32)


def sum_by_owner(
    bounds: np.ndarray, weights: np.ndarray, vectors: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """(rows of `weights`, owners, rank): the sum over each owner's entries of weight × vector."""
    ways, owners = len(weights), len(bounds) - 1
    if 0 < owners * _ENTRIES_WORTH_A_PRODUCT <= len(places) + _ENTRIES_WORTH_A_MATRIX:
        spans = (slice(*span) for span in pairwise(bounds.tolist()))
        return np.stack([weights[:, s] @ vectors.take(places[s], axis=0) for s in spans], axis=1)
    # scipy takes longer to import than one user takes to rank.
    from scipy.sparse import csr_array

    starts = np.append(bounds[:-1] + len(places) * np.arange(ways)[:, None], weights.size)
    matrix = csr_array(
        (weights.ravel(), np.tile(places, ways), starts), (ways * owners, len(vectors))
    )
    return (matrix @ vectors).reshape(ways, owners, -1)
