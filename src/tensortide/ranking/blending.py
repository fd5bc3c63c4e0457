"""Learning the blends, by predicting a sample of a window before it is learnt."""

import numpy as np

from tensortide.core.positions import in_ranges
from tensortide.ranking.features import (
    BROAD_TASTE,
    CONTEXT,
    CONTEXT_FEATURES,
    ITEM_FEATURES,
    NEW,
    NEWCOMER,
    RANK,
    REPEAT,
    REPEAT_ITEM_FEATURES,
    Features,
    cell_weights,
    sum_by_owner,
)
from tensortide.ranking.rivals import likely_rivals, recent_rivals
from tensortide.ranking.samples import Grouped, note_items, note_newcomers
from tensortide.ranking.softmax import Choices, stressed, updated
from tensortide.state import State
from tensortide.state.history import LENGTH, Histories, merge_entries, partner_counts, read_entries
from tensortide.state.schema.ranking import BLEND, side_keys
from tensortide.tensor.entries import Entries

_CELLS_PER_USER, _NEW_PER_USER, _CELLS_PER_NEWCOMER = 64, 16, 8
_ENTRIES_PER_USER = 2048
# A user costs as much as this many entries of their history.
_USER_COST = 100
_SAMPLED_USERS = 1024
# What a known user counts as a newcomer. Together they count at most the second number over that
# of the newcomers, so they give way where there are enough of those.
_KNOWN_AS_NEWCOMER, _ALL_KNOWN = 0.1, 300
_MOST_CELLS_COUNTED = 50
_ABSENT = np.float32(-1e4)


class Lesson:
    """One update of the blends that rank one mode given another."""

    def __init__(self, state: State, features: Features, cells: Entries, seed: list[int]) -> None:
        self._state, self._features, self._entries = state, features, cells
        self._modes = user_mode, item_mode = features.user_mode, features.item_mode
        self._user_keys, latest = side_keys(*self._modes), side_keys(item_mode, user_mode).latest
        self._contexts = [n for n in range(len(cells.rows) - 1) if n not in self._modes]
        self._rng = np.random.default_rng(seed)
        self._rivals = recent_rivals(features.items, latest.find(state), self._rng)
        users = len(cells.rows[user_mode])
        self._users = self._rng.choice(users, min(users, _SAMPLED_USERS), False)
        self._cells = Grouped.of(cells, user_mode, self._users)

    def learn(self, is_coming: np.ndarray, work: int) -> int:
        """From cells whose time slice `is_coming`. Returns the work done, counted in entries."""
        users, rng = self._users, self._rng
        rows = self._cells.rows[self._features.user_mode][users]
        slots = self._user_keys.slots.get(self._state).read_or_zeros(rows)
        is_known, done = slots[:, LENGTH] > 0, 0
        self._learn_of_newcomers(users, is_known, is_coming)
        if not is_known.all():
            note_newcomers(self._state, self._features, self._cells, users[~is_known], rng)
        if is_known.any():
            users, slots = users[is_known], slots[is_known]
            costs = (np.minimum(partner_counts(slots), _ENTRIES_PER_USER) + _USER_COST).cumsum()
            count = min(int(costs.searchsorted(work)) + 1, len(users))
            self._learn_of_known(users[:count], slots[:count], is_coming)
            done = int(costs[count - 1])
        note_items(self._state, self._features, self._entries, rng)
        return done

    def _learn_of_newcomers(
        self, users: np.ndarray, is_known: np.ndarray, is_coming: np.ndarray
    ) -> None:
        """They are all alike, so their cells are one choice. Those of known users count a little,
        which keeps the blend current in a stream that has no newcomers."""
        features, block = self._features, self._cells.block
        shape = min(_SAMPLED_USERS // len(users), _CELLS_PER_NEWCOMER), len(users)
        entries = self._rng.integers(block.starts[users], block.stops[users], shape).ravel()
        items = self._cells.rows_of(features.item_mode, entries)
        kept = features.is_known(items) & is_coming[block.indices[entries, -1]]
        rivals, log_weights = self._rivals
        rows, places = np.unique(np.append(rivals, items[kept]), return_inverse=True)
        shares = _worth(block.stops[users] - block.starts[users])
        known = int(is_known.sum())
        shares[is_known] *= min(_KNOWN_AS_NEWCOMER, _ALL_KNOWN / (known * (len(users) - known) + 1))
        shares = np.tile(shares / shape[0], shape[0])
        chosen = np.bincount(places[len(rivals) :], shares[kept], len(rows)).astype(np.float32)
        offsets = np.zeros(len(rows), np.float32)
        offsets[places[: len(rivals)]] = log_weights
        offsets[chosen > 0] = 0
        options = np.vstack([features.of_items(rows), features.among_newcomers(rows)])
        self._update(NEWCOMER, Choices(np.array([0, len(rows)]), options, offsets, chosen))

    def _learn_of_known(self, users: np.ndarray, slots: np.ndarray, is_coming: np.ndarray) -> None:
        features, block, rng, count = self._features, self._cells.block, self._rng, len(users)
        # Cells in random order within each user, so that the first few are a fair sample.
        sizes = block.stops[users].astype(int) - block.starts[users]
        taken = np.minimum(sizes, _CELLS_PER_USER)
        owners = np.arange(count).repeat(taken)
        spaced = (in_ranges(taken, taken) + rng.random(count)[owners]) * (sizes / taken)[owners]
        entries = block.starts[users][owners] + spaced.astype(int)
        entries = entries[np.argsort(owners + rng.random(len(owners)))]
        items = self._cells.rows_of(features.item_mode, entries)
        kept = features.is_known(items) & is_coming[block.indices[entries, -1]]
        if kept.any():
            log = self._user_keys.log.get(self._state)
            stored = read_entries(slots, log, features.entry_width, _ENTRIES_PER_USER)
            past = merge_entries(count, *stored, features.newest)
            self._predict(past, owners[kept], items[kept], entries[kept], sizes / taken)

    def _predict(
        self,
        past: Histories,
        owners: np.ndarray,
        items: np.ndarray,
        entries: np.ndarray,
        stands_for: np.ndarray,
    ) -> None:
        """From a sample of cells. `stands_for` has, by owner, how many cells each is drawn from."""
        features, count = self._features, len(past.bounds) - 1
        own_keys = np.append(past.owners << 32 | past.partners, 2**62)
        places = own_keys.searchsorted(owners << 32 | items)
        is_repeat = own_keys[places] == owners << 32 | items
        new_owners = owners[~is_repeat]
        turns = np.arange(len(new_owners)) - new_owners.searchsorted(new_owners)
        is_early = turns < _NEW_PER_USER
        taken = np.full((count, turns[is_early].max(initial=0) + 1), -1)
        taken_at = new_owners[is_early], turns[is_early]
        taken[taken_at] = items[~is_repeat][is_early]

        # Each user chooses among shared rivals, which stand for all items, and what they took.
        rivals, log_weights = likely_rivals(self._rivals, features, self._rng)
        offsets = np.hstack([np.tile(log_weights, (count, 1)), (taken < 0) * _ABSENT])
        for users, rows in (past.owners, past.partners), (taken_at[0], taken[taken_at]):
            columns = rivals.searchsorted(rows).clip(max=len(rivals) - 1)
            is_rival = rivals[columns] == rows
            offsets[users[is_rival], columns[is_rival]] = _ABSENT
        chosen = np.zeros(offsets.shape, np.float32)
        new_cells = np.bincount(new_owners, stands_for[new_owners], count)
        shares = _worth(new_cells) / np.maximum((taken >= 0).sum(axis=1), 1)
        chosen[:, len(rivals) :] = (taken >= 0) * shares[:, None]

        rows = np.concatenate([rivals, np.maximum(taken, 0).ravel(), past.partners])
        cuts = len(rivals), len(rivals) + taken.size
        of_rivals, of_taken, of_own = np.split(features.of_items(rows), cuts, axis=1)
        to_rivals, to_taken, to_own = np.split(features.directions(rows), cuts)
        to_taken = to_taken.reshape(count, -1, RANK)

        def put_likeness(tastes: np.ndarray, out: np.ndarray) -> None:
            """From (ways, users, rank) to (ways, users, options)."""
            lines = out.reshape(-1, offsets.shape[1])
            np.matmul(tastes.reshape(-1, RANK), to_rivals.T, out=lines[:, : len(rivals)])
            out[:, :, len(rivals) :] = (to_taken @ tastes.transpose(1, 2, 0)).transpose(2, 0, 1)

        tastes = sum_by_owner(past.bounds, features.of_tastes(past), to_own, np.arange(len(to_own)))
        tastes = np.vstack([tastes, np.tensordot(BROAD_TASTE, tastes, 1) @ features.bands])
        options = np.empty((ITEM_FEATURES + len(tastes), *offsets.shape), np.float32)
        options[:ITEM_FEATURES, :, : len(rivals)] = of_rivals[:, None]
        options[:ITEM_FEATURES, :, len(rivals) :] = of_taken.reshape(ITEM_FEATURES, count, -1)
        put_likeness(tastes, options[ITEM_FEATURES:])

        flat, bounds = options.reshape(len(options), -1), np.arange(count + 1) * offsets.shape[1]
        self._update(NEW, Choices(bounds, flat, offsets.ravel(), chosen.ravel()))
        weights = features.weights(NEW)
        scores = offsets + (weights @ flat).reshape(offsets.shape)

        # Then they choose among their own items and one option that stands for all new ones.
        taste = np.einsum("k,kur->ur", weights[ITEM_FEATURES:], tastes)
        as_new = weights[:ITEM_FEATURES] @ of_own + np.einsum(
            "ij,ij->i", to_own, taste[past.owners]
        )
        of_repeats = features.of_repeats(past, as_new, of_own[REPEAT_ITEM_FEATURES])
        sampled = np.bincount(owners, minlength=count)
        shares = _worth(sampled * stands_for)[owners] / sampled[owners]
        repeated = np.bincount(places[is_repeat], shares[is_repeat], len(to_own))
        of_all_new = np.bincount(new_owners, shares[~is_repeat], count)
        taken_anew = chosen * (of_all_new / (chosen.sum(axis=1) + 1e-9))[:, None]
        self._learn_of_repeats(past, of_repeats, repeated, (scores, offsets, taken_anew))

        for mode in self._contexts:
            # Each user is asked in the context of one of their cells, and those in it count.
            given, in_context = np.full(count, -1), self._cells.rows_of(mode, entries)
            given[owners] = in_context
            fits = in_context == given[owners]
            shares = fits / np.bincount(owners, fits)[owners]
            new_shares = np.zeros(taken.shape)
            new_shares[taken_at] = shares[~is_repeat][is_early]
            new_shares *= (
                np.bincount(new_owners, shares[~is_repeat], count) / (new_shares.sum(axis=1) + 1e-9)
            )[:, None]
            chosen[:, len(rivals) :] = new_shares
            context = features.context_tastes(mode, given)
            of_new = np.zeros((CONTEXT_FEATURES, *scores.shape), np.float32)
            put_likeness(context[None], of_new[:1])
            own = (
                features.of_repeats_in_context(past, mode, given, to_own),
                features.weights(REPEAT) @ of_repeats,
                np.bincount(places[is_repeat], shares[is_repeat], len(to_own)),
            )
            self._update(CONTEXT + mode, _side_by_side(past, own, (of_new, scores, chosen)))

    def _learn_of_repeats(
        self,
        past: Histories,
        of_repeats: np.ndarray,
        repeated: np.ndarray,
        new: tuple[np.ndarray, np.ndarray, np.ndarray],
    ) -> None:
        """`new` has the scores, offsets and shares of each user's new options, which become one."""
        scores, offsets, chosen = new
        own, count = self._features.weights(REPEAT) @ of_repeats, len(scores)
        totals = _log_sums(scores)
        np.logaddexp.at(totals, past.owners, own)
        logs = np.append(own - totals[past.owners], scores - offsets - totals[:, None])
        stress, shares = stressed(logs, np.append(repeated, chosen))
        new_stress, new_shares = (part[len(own) :].reshape(count, -1) for part in (stress, shares))
        any_new = (
            np.zeros((len(of_repeats), count, 1), np.float32),
            _log_sums(scores + new_stress)[:, None],
            new_shares.sum(axis=1, keepdims=True),
        )
        entries = of_repeats, stress[: len(own)], shares[: len(own)]
        self._update(REPEAT, _side_by_side(past, entries, any_new))

    def _update(self, part: int, choices: Choices) -> None:
        key = BLEND.at(mode=self._modes[1], other=self._modes[0], part=part)
        prior = self._features.prior_weights(part)
        if part in (NEW, NEWCOMER):
            choices = choices.stressing_the_best(self._features.weights(part))
        key.set(self._state, updated(key.find(self._state), prior, choices))


def _worth(cells: np.ndarray) -> np.ndarray:
    """What users with so many cells count; 1 on average for those who have any."""
    worth = np.minimum(cells, _MOST_CELLS_COUNTED) * cell_weights(cells)
    return worth * (np.count_nonzero(worth) / (worth.sum() + 1e-30))


def _log_sums(scores: np.ndarray) -> np.ndarray:
    highest = scores.max(axis=1)
    return highest + np.log(np.exp(np.maximum(scores - highest[:, None], -30)).sum(axis=1))


def _side_by_side(
    past: Histories, own: tuple[np.ndarray, ...], new: tuple[np.ndarray, ...]
) -> Choices:
    """Each user's choice among new options and their own entries. Both come as features, offsets
    and shares; the new ones have an axis of users before that of options."""
    count, width = new[1].shape
    bounds = past.bounds + width * np.arange(count + 1)
    order = np.empty(bounds[-1], np.intp)
    order[np.arange(len(past.owners)) + width * (past.owners + 1)] = np.arange(len(past.owners))
    order[(bounds[:-1, None] + np.arange(width)).ravel()] = np.arange(len(past.owners), bounds[-1])
    joined = (
        np.concatenate([left, right.reshape(*left.shape[:-1], -1)], axis=-1, dtype=np.float32)
        for left, right in zip(own, new, strict=True)
    )
    return Choices(bounds, *(part.take(order, axis=-1) for part in joined))
