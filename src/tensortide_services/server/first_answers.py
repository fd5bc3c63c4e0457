"""Answering before the model has learnt its first window, from the open events alone."""

from http import HTTPStatus
from typing import Any

import msgspec

from tensortide.client import Client
from tensortide.query import status
from tensortide.query.first_rankings import FirstRankings
from tensortide.query.sources import LocalSource
from tensortide_services.server.answering import Outcome, as_outcome
from tensortide_services.server.faults import RequestError
from tensortide_services.server.limits import MAX_QUESTIONS
from tensortide_services.server.questions import QUESTION_OF, Provenance
from tensortide_services.server.refresher import NO_WINDOW_YET, FirstSnapshot


class _FirstSource(LocalSource):
    def __init__(self, first: FirstSnapshot) -> None:
        super().__init__(first.model.state)
        self._first = first

    def status(self) -> status.Status:
        model = self._first.model
        return status.find_status(model.state, model.catalog, model.version)

    def ranked(self, parts: tuple[str, ...]) -> FirstRankings:
        return FirstRankings(self._first.model.state, self._first.events)


class _FirstClient(Client):
    def __init__(self, first: FirstSnapshot) -> None:
        self._attach(_FirstSource(first))


def answer_first(first: FirstSnapshot, requests: list[Any]) -> list[Outcome]:
    client, version = _FirstClient(first), first.model.version
    snapshot, outcomes = Provenance(version, first.age, first.is_stale, version, False), []
    # Each ranking is worked out by itself.
    room = MAX_QUESTIONS
    for request in requests:
        question = QUESTION_OF[type(request)]
        try:
            if question.name == "top_each":
                room -= MAX_QUESTIONS + 1 if request.ids is None else len(request.ids)
                if room < 0:
                    limit = f"until a window has been learnt, give at most {MAX_QUESTIONS:,} ids"
                    raise RequestError.invalid("ids", limit)
            elif question.name not in ("top", "status"):
                raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, NO_WINDOW_YET)
            result = getattr(client, question.name)(**msgspec.structs.asdict(request))
            outcomes.append(question.as_answer(result, snapshot))
        except Exception as error:
            outcomes.append(as_outcome(error, request))
    return outcomes
