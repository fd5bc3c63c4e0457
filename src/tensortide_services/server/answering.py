"""Answering many requests from one snapshot, with one round trip and one product for like ones."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tensortide.client import Client
from tensortide.core.id_spelling import respell
from tensortide.errors import InputError, StoreError, UnknownIdError
from tensortide.query.histories import recorded_with
from tensortide.query.modes import as_ids, find_mode
from tensortide.query.ranking import Ranking
from tensortide.query.snapshot import SnapshotSource, SnapshotView
from tensortide.store.remote_reader import NotHeld, Outdated
from tensortide_services.server.faults import RequestError
from tensortide_services.server.limits import MAX_ANSWER_ROWS
from tensortide_services.server.questions import QUESTION_OF, Provenance
from tensortide_services.server.refresher import CurrentSnapshot

log = logging.getLogger(__name__)

Outcome = Any
"""An answer, or a `RequestError`, `NotHeld` or `Outdated`."""

_SHORT = 50
_RANKING_QUESTIONS = ("top", "top_each", "vectors", "similar")
# The library's other complaints are about what these hold.
_ID_ARGUMENTS = ("cells", "frame", "given", "id", "ids", "since", "mode")


class SnapshotClient(Client):
    def __init__(self, session: SnapshotView) -> None:
        self._attach(SnapshotSource(session))


class _Alike(NamedTuple):
    """What requests for `top` share if `top_each` can answer them at once."""

    mode: str | int
    for_each: str
    exclude_seen: bool
    by: Any
    allow: tuple[Any, ...] | None
    long: tuple[int, tuple[Any, ...]] | None
    """`k` and `deny`, unless they are so small that a slightly longer ranking serves all."""


def answer_all(current: CurrentSnapshot, requests: list[Any]) -> list[Outcome]:
    return _Answering(current, requests).answer()


class _Answering:
    def __init__(self, current: CurrentSnapshot, requests: list[Any]) -> None:
        self._current, self._requests = current, requests
        self._view = current.view.session()
        self._client = SnapshotClient(self._view)
        self._outcomes: list[Outcome] = [None] * len(requests)
        self._rows = 0

    def answer(self) -> list[Outcome]:
        groups: dict[_Alike | int, list[int]] = defaultdict(list)
        for place, request in enumerate(self._requests):
            groups[_likeness(request, self._view.names[:-1]) or place].append(place)
        users: dict[tuple[int, int], list[str]] = defaultdict(list)
        asking = set()
        for key, places in groups.items():
            with self._noting_errors(places):
                self._check(self._requests[places[0]])
                for modes, ids in self._users(places):
                    users[modes] += ids
                    asking.add(key)
        for modes, ids in users.items():
            self._view.prefetch(modes, ids)
        has_failed = self._view.is_without_history
        for key, places in groups.items():
            if self._outcomes[places[0]] is None:
                self._view.is_without_history = has_failed and key in asking
                with self._noting_errors(places):
                    self._answer(key, places)
        return self._outcomes

    @contextmanager
    def _noting_errors(self, places: list[int]) -> Iterator[None]:
        """An error becomes the outcome of these requests, and the others go on."""
        try:
            yield
        except Exception as error:
            outcome = as_outcome(error, self._requests[places[0]])
            for place in places:
                self._outcomes[place] = outcome

    def _answer(self, key: _Alike | int, places: list[int]) -> None:
        request = self._requests[places[0]]
        question = QUESTION_OF[type(request)]
        if isinstance(key, _Alike) and len(places) > 1:
            results = list(self._tops(key, [self._requests[place] for place in places]))
        else:
            ask: Callable[..., Any] = getattr(self._client, question.name)
            results = [ask(**msgspec.structs.asdict(request))]
        view, (_, age, is_stale) = self._view, self._current
        snapshot = Provenance(
            view.model.version, age, is_stale, view.history_version, view.is_without_history
        )
        for place, result in zip(places, results, strict=True):
            self._outcomes[place] = question.as_answer(result, snapshot)

    def _tops(self, alike: _Alike, requests: list[Any]) -> Iterator[Ranking]:
        users = [request.given[alike.for_each] for request in requests]
        longest = max(request.k + len(request.deny) for request in requests)
        k, deny = alike.long or (longest, ())
        options = {"allow": alike.allow, "exclude_seen": alike.exclude_seen, "by": alike.by}
        found = self._client.top_each(alike.mode, alike.for_each, users, k, deny=deny, **options)
        view, target = self._view, self._view.id_mode(alike.mode)
        for request, ids, scores, is_unknown in zip(
            requests, found.ids.tolist(), found.scores.tolist(), found.unknown.tolist(), strict=True
        ):
            left_out: set[str | None] = {None}
            if request.deny and not alike.long:
                rows = view.find(target, denied := as_ids(request.deny))
                left_out.update(view.ids(target, rows[rows >= 0]), map(respell, denied))
            kept = [place for place, id in enumerate(ids) if id not in left_out][: request.k]
            yield Ranking(
                [ids[place] for place in kept],
                np.array([scores[place] for place in kept]),
                found.measure,
                [alike.for_each] if is_unknown else [],
            )

    def _users(self, places: list[int]) -> Iterator[tuple[tuple[int, int], list[str]]]:
        """The ids whose histories these like requests will read."""
        view, request = self._view, self._requests[places[0]]
        name = QUESTION_OF[type(request)].name
        if name not in ("top", "top_each"):
            return
        target = view.id_mode(request.mode)
        for mode in recorded_with(view, target):
            user = view.names[mode]
            if name == "top_each" and view.id_mode(request.for_each) == mode:
                yield (mode, target), as_ids(request.ids or ())
            elif request.given and user in request.given:
                given = [self._requests[place].given[user] for place in places]
                yield (mode, target), as_ids(given) if len(given) > 1 else as_ids(given[0])[:1]

    def _check(self, request: Any) -> None:
        """The modes, so that a wrong one is blamed on its field, and the size of the answer."""
        view, name = self._view, QUESTION_OF[type(request)].name
        modes = {}
        for field, value in msgspec.structs.asdict(request).items():
            is_mode = field in ("mode", "for_each", "exclude_seen") and not isinstance(value, bool)
            is_by_mode = isinstance(value, dict) and field != "frame"
            try:
                for mode in [value] if is_mode else value if is_by_mode else ():
                    modes[field] = find_mode(view.names, mode)
                if is_mode and name in _RANKING_QUESTIONS:
                    view.id_mode(value)
            except InputError as error:
                raise RequestError.invalid(field, str(error)) from None

        def size(field: str) -> int:
            table = view.factor(modes[field]).table
            return table.size - table.first

        if name in ("factor", "vectors"):
            self._count_rows("mode", size("mode"))
        if name in ("top_each", "vectors"):
            asking = size("for_each") if request.ids is None else len(request.ids)
            self._count_rows("ids", asking * min(getattr(request, "k", 1), size("mode")))
        if name in _RANKING_QUESTIONS:
            view.require_ranked(modes["mode"])

    def _count_rows(self, field: str, rows: int) -> None:
        """Questions with large answers share a round only with those of their own batch."""
        if (total := self._rows + rows) > MAX_ANSWER_ROWS:
            raise RequestError.invalid(
                field,
                f"the answer would have {total:,} rows, and the limit is {MAX_ANSWER_ROWS:,}; "
                "ask for fewer ids, or use `tensortide query`",
            )
        self._rows = total


def _likeness(request: Any, id_modes: list[str]) -> _Alike | None:
    if QUESTION_OF[type(request)].name != "top" or len(request.given or ()) != 1:
        return None
    ((mode, user),) = request.given.items()
    if type(user) not in (str, int) or request.recent or request.seen_with:
        return None
    if not isinstance(request.exclude_seen, bool) or mode not in id_modes:
        return None
    if request.mode in (mode, id_modes.index(mode)):
        return None
    allow = None if request.allow is None else tuple(request.allow)
    long = (request.k, tuple(request.deny)) if request.k + len(request.deny) > _SHORT else None
    return _Alike(request.mode, mode, request.exclude_seen, request.by, allow, long)


def as_outcome(error: Exception, request: Any = None) -> Outcome:
    if isinstance(error, RequestError | NotHeld | Outdated):
        # Its traceback would keep the snapshot alive.
        return error.with_traceback(None)
    if isinstance(error, InputError):
        is_unknown = isinstance(error, UnknownIdError)
        status = HTTPStatus.NOT_FOUND if is_unknown else HTTPStatus.UNPROCESSABLE_ENTITY
        return RequestError(status, str(error), _field_at_fault(str(error), request))
    if isinstance(error, StoreError):
        return RequestError(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
    log.error("a question failed", exc_info=error)
    return RequestError(HTTPStatus.INTERNAL_SERVER_ERROR, "the server failed; its log says how")


def _field_at_fault(message: str, request: Any) -> str | None:
    fields = getattr(request, "__struct_fields__", ())
    if subject := re.match(r"(seen_with|since|until)\b|.*\b(for_each)$", message):
        return subject[1] or subject[2]
    if "exclude_seen" in fields and re.match("to leave out|say whose", message):
        return "exclude_seen"
    if "for_each" in fields and "two modes" in message:
        return "for_each"
    quoted = [name for name in fields if message.startswith(f"{getattr(request, name)!r} ")]
    return next(iter([*quoted, *(name for name in _ID_ARGUMENTS if name in fields)]), None)
