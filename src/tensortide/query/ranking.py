"""The best ids of a mode, for one given id or for many."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple, get_args

import msgspec
import numpy as np

from tensortide.core.id_spelling import respell
from tensortide.core.positions import distinct
from tensortide.core.selection import check_count
from tensortide.errors import InputError
from tensortide.kernels.blas import one_blas_thread
from tensortide.query.histories import RANKING_PARTS, Pair, recorded_with
from tensortide.query.modes import Id, as_ids
from tensortide.query.open_items import OpenItems
from tensortide.query.predicted_order import best_predicted
from tensortide.query.prediction import Cells
from tensortide.query.view import View
from tensortide.ranking.features import KINDS_TOLD_APART, RANK
from tensortide.ranking.scoring import Filters
from tensortide.state.history import Histories

By = Literal["blend", "predict"]
Measure = Literal["score", "predicted", "cosine", "open"]

# A batch's arrays stay in the processor's cache. A user counts as some entries more than they have.
_ENTRIES_AT_ONCE, _ENTRIES_PER_USER = 2**15, 64
# The length of a taste, beside directions of length 1.
_USUAL_TASTE = 4
# For fewer, limiting BLAS's threads costs more than their spinning does.
_MANY_USERS = 512


class Ranking(msgspec.Struct):
    """Ids in order, from `Client.top` or `Client.similar`."""

    ids: list[str]
    """Best first."""
    scores: np.ndarray
    """One for each id."""
    measure: Measure
    """What the scores are; see [Rankings](rankings.md#scores)."""
    unknown: list[str] = []
    """The given modes whose id the model has not seen, so that a fallback stood in."""


class Rankings(msgspec.Struct):
    """A ranking for each of several ids, from `Client.top_each`."""

    given: list[str]
    """The ids that the rankings are for."""
    ids: np.ndarray
    """A row of strings for each, best first. None fills a row that has too few."""
    scores: np.ndarray
    """In the same shape, and NaN where there is no id."""
    measure: Measure
    """As in `Ranking`."""
    unknown: np.ndarray
    """A mask of the given ids that the model has not seen."""


class Vectors(msgspec.Struct):
    """Vectors whose inner products are scores, from `Client.vectors`."""

    ids: list[str]
    """Every id of the ranked mode."""
    vectors: np.ndarray
    """A float32 row for each."""
    given: list[str]
    """The ids that ask."""
    queries: np.ndarray
    """A float32 row for each."""


class Options(NamedTuple):
    """The arguments that `Client.top` and `Client.top_each` share."""

    k: int
    allow: Iterable[Id] | None
    deny: Iterable[Id]
    exclude_seen: bool | str
    seen_with: Mapping[Any, Any]
    by: By

    @property
    def parts(self) -> tuple[str, ...]:
        return RANKING_PARTS if self.by == "blend" or self.exclude_seen else ()


class _Question:
    """Checked arguments, as rows."""

    def __init__(
        self, view: View, mode: str | int, given: Mapping[Any, Any], options: Options
    ) -> None:
        check_count(options.k)
        check_by(options.by)
        self.view, self.options, self.target = view, options, view.id_mode(mode)
        self.cells = Cells(view, given)
        is_given = self.target in self.cells.rows
        check_given(view.names[self.target], is_given, self.cells.count == 1, options)
        self.k = min(options.k, view.factor(self.target).table.size)
        self._allow = None if options.allow is None else as_ids(options.allow)
        self._deny = as_ids(options.deny)
        self.filters = read_filters(view, self.target, self._allow, self._deny)
        self.recorded = recorded_with(view, self.target)

    def is_blended(self, has_user: bool) -> bool:
        """The blend knows only what comes next. For a user, that is the best guess at any later
        time too; for nobody in particular, the forecast is."""
        start, timeline = self.cells.starts[0], self.cells.timeline
        is_current = min(timeline.starts[-1], timeline.now) <= start and (
            has_user or start <= timeline.now
        )
        return bool(self.options.by == "blend" and self.recorded and is_current)

    def contexts(self, user_mode: int, count: int) -> dict[int, np.ndarray]:
        return {n: rows.repeat(count) for n, rows in self.cells.rows.items() if n != user_mode}

    def seer(self, given: Iterable[int], choice: bool | str) -> Pair:
        """Of the given mode whose seen ids are to be left out."""
        view, modes = self.view, [mode for mode in given if mode in self.recorded]
        named = view.id_mode(choice) if isinstance(choice, str) else None
        return Pair(view, choose_seer(view.names, self.target, modes, named), self.target)

    def is_seen(self, pair: Pair, past: Histories) -> np.ndarray | bool:
        """A mask of the entries that count as seen, or True if all do."""
        view, seen_with = self.view, self.options.seen_with
        if not seen_with:
            return True
        name, ids = read_seen_with(seen_with)
        mode = view.id_mode(name)
        rows = view.find(mode, as_ids(ids))
        occurred = pair.features.has_occurred(past, mode, rows)
        if occurred is None:
            raise InputError(
                f"seen_with needs a third mode that `seen` in [events] records, not {name}"
            )
        if rows.max(initial=0) >= KINDS_TOLD_APART:
            raise InputError(
                f"seen_with tells apart only the first {KINDS_TOLD_APART} ids of {name}"
            )
        return occurred

    def seen_rows(self, pair: Pair, past: Histories) -> np.ndarray:
        is_seen = self.is_seen(pair, past)
        return past.partners if is_seen is True else past.partners[is_seen]

    def open_items(self, pair: Pair) -> OpenItems | None:
        if not self.view.open_events.segments:
            return None
        allowed = None if self._allow is None else list(map(respell, self._allow))
        found = OpenItems(pair, self.options.k, allowed, set(map(respell, self._deny)))
        return found if found.names else None

    def seen_openly(self, seer: Pair | None, names: Sequence[str]) -> list[set[str]]:
        """For each of these ids, the items of its open events that are to be left out."""
        seen: list[set[str]] = [set() for _ in names]
        events = self.view.open_events.of_ids(seer.user_mode, names) if seer else []
        if self.options.seen_with:
            name, ids = read_seen_with(self.options.seen_with)
            mode, kinds = self.view.id_mode(name), set(map(respell, as_ids(ids)))
            events = [event for event in events if event.ids[mode] in kinds]
        for event in events:
            seen[event.owner].add(event.ids[self.target])
        return seen


def top(
    view: View, mode: str | int, given: Mapping[Any, Any], options: Options, recent: Iterable[Id]
) -> Ranking:
    question = _Question(view, mode, given, options)
    target, cells, (allowed, denied) = question.target, question.cells, question.filters
    recent = as_ids(recent)
    lately, unknown = _known_rows(view, target, recent), list(cells.unknown())
    users = [mode for mode in question.recorded if mode in cells.rows]
    # With no user given, the ranking is that for a newcomer.
    user_mode = [*users, *question.recorded, -1][0]

    def history(pair: Pair) -> Histories:
        user = cells.rows.get(pair.user_mode, np.array([-1]))
        _, entries = pair.entries_so_far(user, cells.ids.get(pair.user_mode, ()))
        return pair.features.history(entries, lately if pair.user_mode == user_mode else lately[:0])

    is_blended = question.is_blended(bool(users))
    seer = question.seer(cells.rows, options.exclude_seen) if options.exclude_seen else None
    is_own = seer is not None and is_blended and seer.user_mode == user_mode
    if seer and not is_own:
        denied = np.append(denied, question.seen_rows(seer, history(seer)))
    if not is_blended:
        rows, values = best_predicted(view, target, cells, options.k, allowed, denied)
        return Ranking(view.ids(target, rows), values, "predicted", unknown)
    pair = Pair(view, user_mode, target)
    past, contexts = history(pair), question.contexts(user_mode, 1)
    is_excluded = question.is_seen(pair, past) if is_own else False
    _, rows, scores = pair.scorer.best(
        past, contexts, question.k, Filters(allowed, denied), is_excluded
    )
    ids = view.ids(target, rows)
    if newest := question.open_items(pair):
        (seen,) = question.seen_openly(seer, cells.ids[seer.user_mode] if seer else [""])
        seen.update(map(respell, recent if is_own else ()))
        ids, scores = newest.merged(ids, scores, not len(past.owners), seen)
    return Ranking(ids, scores.astype(float), "score", unknown)


def check_for_each(names: list[str], mode: int, taken: list[int]) -> None:
    if mode in taken:
        raise InputError(f"{names[mode]} cannot be ranked or given as well as for_each")


def top_each(
    view: View,
    mode: str | int,
    for_each: str | int,
    ids: Iterable[Id] | None,
    given: Mapping[Any, Any],
    options: Options,
) -> Rankings:
    question = _Question(view, mode, given, options)
    target, user_mode = question.target, view.id_mode(for_each)
    check_for_each(view.names, user_mode, [target, *question.cells.rows])
    names, users = _asking(view, user_mode, ids)
    seer = question.seer([user_mode], True) if options.exclude_seen else None
    rows = np.full((len(users), question.k), -1, np.int32)
    scores, is_newcomer = np.full(rows.shape, np.nan), np.zeros(len(users), bool)
    if is_blended := question.is_blended(user_mode in question.recorded):
        # A mode without histories is a context, and its ids each ask as a newcomer in it.
        modes = [n for n in question.recorded if n == user_mode or n in question.cells.rows]
        pair = seer or Pair(view, [*modes, *question.recorded][0], target)
        asking = {n: given_rows.repeat(len(users)) for n, given_rows in question.cells.rows.items()}
        asking[user_mode] = users
        owners = asking.pop(pair.user_mode, np.full(len(users), -1))
        owner_names = question.cells.ids.get(pair.user_mode, []) * len(users)
        owner_names = names if pair.user_mode == user_mode else owner_names
        with one_blas_thread() if len(owners) > _MANY_USERS else nullcontext():
            for piece in _batches(pair, owners):
                past = pair.histories(owners[piece], names=owner_names[piece])
                is_newcomer[piece] = past.bounds[1:] == past.bounds[:-1]
                contexts = {n: column[piece] for n, column in asking.items()}
                is_excluded = question.is_seen(pair, past) if seer else False
                best = pair.scorer.best(past, contexts, question.k, question.filters, is_excluded)
                places = np.arange(len(best.rows)) - best.queries.searchsorted(best.queries)
                rows[piece][best.queries, places], scores[piece][best.queries, places] = best[1:]
    else:
        allowed, denied = question.filters
        for place in range(len(users)):
            user = question.cells.rows[user_mode] = users[place : place + 1]
            left_out = denied
            if seer:
                past = seer.histories(user, names=[names[place]])
                left_out = np.append(denied, question.seen_rows(seer, past))
            found, values = best_predicted(
                view, target, question.cells, question.k, allowed, left_out
            )
            rows[place, : len(found)], scores[place, : len(found)] = found, values
    listed = distinct(rows[rows >= 0])
    labels = np.array([None, *view.ids(target, listed)], object)
    measure: Measure = "score" if is_blended else "predicted"
    each = Rankings(names, labels[listed.searchsorted(rows, "right")], scores, measure, users < 0)
    if is_blended and (newest := question.open_items(pair)):
        _add_open_items(question, each, newest, is_newcomer, seer)
    return each


def _add_open_items(
    question: _Question,
    each: Rankings,
    newest: OpenItems,
    is_newcomer: np.ndarray,
    seer: Pair | None,
) -> None:
    if missing := min(question.options.k - question.k, newest.most):
        each.ids = np.hstack([each.ids, np.full((len(each.ids), missing), None)])
        each.scores = np.pad(each.scores, [(0, 0), (0, missing)], constant_values=np.nan)
    is_settled = each.scores[:, -1] >= newest.scores.max(axis=1)[is_newcomer.astype(int)]
    places = np.flatnonzero(~is_settled).tolist()
    seen = question.seen_openly(seer, [each.given[place] for place in places])
    for place, own in zip(places, seen, strict=True):
        listed = list(filter(None, each.ids[place]))
        ids, scores = newest.merged(
            listed, each.scores[place, : len(listed)], is_newcomer[place], own
        )
        each.ids[place, : len(ids)], each.scores[place, : len(ids)] = ids, scores


def vectors(view: View, mode: str | int, for_each: str | int, ids: Iterable[Id] | None) -> Vectors:
    target, user_mode = view.id_mode(mode), view.id_mode(for_each)
    if user_mode not in recorded_with(view, target):
        raise InputError("vectors needs two modes that `seen` in [events] records")
    pair, (names, users) = Pair(view, user_mode, target), _asking(view, user_mode, ids)
    scorer, queries = pair.scorer, np.empty((len(users), RANK + 3), np.float32)
    rows = pair.features.active_rows()
    # An index links items by their own products, so the priors must not drown the directions.
    priors = scorer.priors.T[rows]
    means = priors.sum(axis=0) / max(len(rows), 1)
    for piece in _batches(pair, users):
        past = pair.histories(users[piece], names=names[piece])
        is_known = np.diff(past.bounds) > 0
        kinds, tastes = np.column_stack([is_known, ~is_known]), scorer.tastes(past, {})[0]
        queries[piece] = np.column_stack([tastes, _USUAL_TASTE * kinds, kinds @ means])
    ones = np.ones((len(rows), 1), np.float32)
    items = np.hstack([scorer.directions[rows], (priors - means) / _USUAL_TASTE, ones])
    return Vectors(view.ids(target, rows), items, names, queries)


def check_by(by: By) -> None:
    if by not in get_args(By):
        raise InputError(f'by is "blend" or "predict", not {by!r}')


def check_given(ranked: str, is_given: bool, is_single: bool, options: Options) -> None:
    if is_given:
        raise InputError(f"{ranked} is the mode to rank, so it cannot be given too")
    if not is_single:
        raise InputError("top takes one id for each given mode; top_each takes many")
    if options.seen_with and not options.exclude_seen:
        raise InputError("seen_with says what exclude_seen leaves out, so set that too")


def choose_seer(names: list[str], target: int, modes: list[int], named: int | None) -> int:
    """Which of the given, recorded `modes` has seen what is to be left out."""
    modes = [mode for mode in modes if named in (None, mode)]
    if not modes:
        raise InputError(
            f"to leave out each {names[target]} already seen, give the id that has seen them; "
            "both modes must be among those that `seen` in [events] records"
        )
    if len(modes) > 1:
        choices = " or ".join(names[mode] for mode in modes)
        raise InputError(f"say whose seen {names[target]} to leave out: {choices}")
    return modes[0]


def read_seen_with(seen_with: Mapping[Any, Any]) -> tuple[Any, Any]:
    if not hasattr(seen_with, "items") or len(seen_with) > 1:
        raise InputError('seen_with takes ids of one mode, such as {"type": "purchase"}')
    return next(iter(seen_with.items()))


def read_filters(view: View, mode: int, allow: Iterable[Id] | None, deny: Iterable[Id]) -> Filters:
    """Unknown ids have no effect."""
    allowed = None if allow is None else distinct(_known_rows(view, mode, allow))
    return Filters(allowed, np.append(_known_rows(view, mode, deny), view.gaps(mode)))


def _known_rows(view: View, mode: int, ids: Iterable[Id]) -> np.ndarray:
    rows = view.find(mode, listed) if (listed := as_ids(ids)) else np.arange(0)
    return rows[rows >= 0]


def _asking(view: View, mode: int, ids: Iterable[Id] | None) -> tuple[list[str], np.ndarray]:
    """The ids, or all of the mode's, and their rows."""
    if ids is None:
        rows = np.delete(np.arange(view.factor(mode).table.size), view.gaps(mode))
        return view.ids(mode, rows), rows
    names = as_ids(ids)
    return names, view.find(mode, names)


def _batches(pair: Pair, users: np.ndarray) -> Iterator[slice]:
    batches = (pair.lengths(users) + _ENTRIES_PER_USER).cumsum() // _ENTRIES_AT_ONCE
    starts = np.flatnonzero(np.diff(batches, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(users)])
