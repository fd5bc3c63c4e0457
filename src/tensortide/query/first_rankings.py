"""Rankings from the open events alone, for a model that has not learnt its first window."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tensortide.core.id_spelling import respell
from tensortide.core.positions import distinct
from tensortide.core.selection import check_count
from tensortide.errors import InputError
from tensortide.query.modes import Id, as_ids, find_mode
from tensortide.query.open_events import OpenEvents, keys_of
from tensortide.query.ranking import (
    Options,
    Ranking,
    Rankings,
    check_by,
    check_for_each,
    check_given,
    choose_seer,
    read_seen_with,
)
from tensortide.state import State
from tensortide.state.schema.events import EVENTS, mode_names
from tensortide.state.schema.model import ORDER

# The walk follows so many of the latest events of each id, from so many of the likeliest ids.
_EVENTS_FOLLOWED, _IDS_FOLLOWED = 50, 200
_WEIGHT_OF_POPULARITY = 0.1

_Spread = tuple[np.ndarray, np.ndarray]
"""Distinct keys, and the chance of being at each."""


def awaits_first_window(state: State) -> bool:
    return EVENTS.exists(state) and not ORDER.get(state, 0)


class FirstRankings:
    """An item scores the chance that a random walk from the user, by way of an item and another
    user, ends at it, and a little for its share of all events."""

    def __init__(self, state: State, events: OpenEvents) -> None:
        self._events, self._names = events, mode_names(state)
        self._recorded = EVENTS.get(state).seen_modes

    def top(
        self, mode: str | int, given: Mapping[Any, Any], options: Options, recent: Iterable[Id]
    ) -> Ranking:
        target, asking = self._check(mode, given, options)
        return self._rank(target, asking, options, _spelled(recent))

    def top_each(
        self,
        mode: str | int,
        for_each: str | int,
        ids: Iterable[Id] | None,
        given: Mapping[Any, Any],
        options: Options,
    ) -> Rankings:
        target, shared = self._check(mode, given, options)
        check_for_each(self._names, user_mode := self._id_mode(for_each), [target, *shared])
        users = self.ids(user_mode) if ids is None else as_ids(ids)
        options = options._replace(
            allow=None if options.allow is None else as_ids(options.allow),
            deny=as_ids(options.deny),
            exclude_seen=bool(options.exclude_seen) and self._names[user_mode],
        )
        found = [self._rank(target, shared | {user_mode: user}, options, []) for user in users]
        shape = len(users), max((len(ranking.ids) for ranking in found), default=0)
        listed, scores = np.full(shape, None), np.full(shape, np.nan)
        for place, ranking in enumerate(found):
            listed[place, : len(ranking.ids)] = ranking.ids
            scores[place, : len(ranking.ids)] = ranking.scores
        return Rankings(users, listed, scores, "open", np.ones(len(users), bool))

    def ids(self, mode: int) -> list[str]:
        each = (part.names(mode, np.arange(len(part.records))) for part in self._events.segments)
        return list(dict.fromkeys(name for names in each for name in names))

    def _id_mode(self, mode: str | int) -> int:
        if (number := find_mode(self._names, mode)) == len(self._names) - 1:
            raise InputError(f"{self._names[-1]} is the time mode, which has windows, not ids")
        return number

    def _check(
        self, mode: str | int, given: Mapping[Any, Any], options: Options
    ) -> tuple[int, dict[int, str]]:
        """The mode to rank, and the given ids by mode. A time makes no difference yet."""
        check_count(options.k)
        check_by(options.by)
        if options.by == "predict":
            raise InputError("the model has seen no data yet")
        if not hasattr(given, "items"):
            raise InputError(f"give ids by mode, such as {{{self._names[0]!r}: ID}}")
        target, columns = self._id_mode(mode), {find_mode(self._names, n): given[n] for n in given}
        columns.pop(len(self._names) - 1, None)
        asking = {n: as_ids(ids) for n, ids in sorted(columns.items())}
        is_single = all(len(ids) == 1 for ids in asking.values())
        check_given(self._names[target], target in asking, is_single, options)
        return target, {n: ids[0] for n, ids in asking.items()}

    def _rank(
        self, target: int, asking: dict[int, str], options: Options, recent: list[str]
    ) -> Ranking:
        events, left_out = self._events, set(_spelled(options.deny))
        users = [n for n in self._recorded if n != target and target in self._recorded]
        if options.exclude_seen:
            choice = options.exclude_seen
            named = self._id_mode(choice) if isinstance(choice, str) else None
            seer = choose_seer(self._names, target, [n for n in asking if n in users], named)
            left_out.update(recent, self._seen(seer, asking[seer], target, options.seen_with))
        walks = [
            self._walk(n, [asking[n]] if n in asking else [], target, recent)
            for n in [n for n in users if n in asking] or users[:1]
        ]
        allowed = None if options.allow is None else set(_spelled(options.allow))
        if allowed is None:
            count = options.k + len(left_out)
            parts = [part.frequent(target)[:count] for part in events.segments]
            keys = distinct(np.concatenate([np.arange(0), *parts, *(keys for keys, _ in walks)]))
        else:
            keys = distinct(keys_of(allowed))
        scores = _WEIGHT_OF_POPULARITY * events.counts(target, keys) / max(len(events), 1)
        for reached, chances in walks:
            _, places, among = np.intersect1d(keys, reached, True, return_indices=True)
            scores[places] += chances[among]
        best = np.argsort(-scores, kind="stable")[: options.k + len(left_out)]
        names: dict[int, str] = {}
        for segment, owners, places in events.match(target, keys[best], 1):
            names.update(zip(owners.tolist(), segment.names(target, places), strict=True))
        left_out |= set() if allowed is None else set(names.values()) - allowed
        listed = [n for n in sorted(names) if names[n] not in left_out][: options.k]
        unknown = [self._names[n] for n in asking]
        return Ranking([names[n] for n in listed], scores[best[listed]], "open", unknown)

    def _seen(self, mode: int, id: str, target: int, seen_with: Mapping[Any, Any]) -> list[str]:
        found = self._events.of_ids(mode, [id])
        if seen_with:
            name, ids = read_seen_with(seen_with)
            third, kinds = self._id_mode(name), set(_spelled(ids))
            if third in (mode, target) or third not in self._recorded:
                raise InputError(
                    f"seen_with needs a third mode that `seen` in [events] records, not {name}"
                )
            found = [event for event in found if event.ids[third] in kinds]
        return [event.ids[target] for event in found]

    def _walk(self, mode: int, ids: list[str], target: int, recent: list[str]) -> _Spread:
        own = keys_of(_spelled(ids))
        items, chances = self._step(mode, target, (own, np.ones(len(own))))
        if recent:
            items = np.append(items, keys_of(recent))
            chances = np.append(chances, np.full(len(recent), 1 / len(recent)))
        others, chances = self._step(target, mode, (items, chances))
        return self._step(mode, target, (others, chances * ~np.isin(others, own)))

    def _step(self, mode: int, other: int, spread: _Spread) -> _Spread:
        likeliest = np.argsort(-spread[1], kind="stable")[:_IDS_FOLLOWED]
        found = self._events.match(mode, spread[0][likeliest], _EVENTS_FOLLOWED)
        if not found:
            return np.arange(0), np.zeros(0)
        owners = np.concatenate([match.owners for match in found])
        reached = [segment.records["keys"][places, other] for segment, _, places in found]
        keys, places = np.unique(np.concatenate(reached), return_inverse=True)
        shares = spread[1][likeliest][owners] / np.bincount(owners)[owners]
        return keys.astype(np.int64), np.bincount(places, shares)


def _spelled(ids: Id | Iterable[Id]) -> list[str]:
    return list(map(respell, as_ids(ids)))
