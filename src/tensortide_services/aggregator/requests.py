"""Carrying out what `tensortide erase` and `tensortide resize` ask of a served model."""

import logging
from collections.abc import Callable

from tensortide.config.root import Config
from tensortide.erasure.tombstones import Offsets
from tensortide.errors import InputError
from tensortide.state.schema.coverage import NEWEST_EVENTS
from tensortide.state.schema.model import SETTINGS
from tensortide.store.connection import Connection
from tensortide.store.copies import prune_copies
from tensortide.store.open_log import clear_open_log
from tensortide.store.redis_store import RedisStore
from tensortide.store.requests import EraseRequest, Outcome, Request, answer, pending
from tensortide.stream import Stream

log = logging.getLogger(__name__)


class RequestHandler:
    """For whoever has claimed the model."""

    def __init__(self, connection: Connection, stream: Stream) -> None:
        self._connection, self._stream = connection, stream
        self._listed = NEWEST_EVENTS.find(stream.state)

    def handle(
        self, topic_ends: Callable[[], Offsets | None], commit: Callable[[bool], None]
    ) -> None:
        """Carry out all that wait, in one commit, which is told whether ids have been erased."""
        if not (requests := pending(self._connection)):
            return
        erases = any(isinstance(request, EraseRequest) for request in requests.values())
        ends = topic_ends() if erases else None
        outcomes = [self._carry_out(request, ends) for request in requests.values()]
        if erases:
            clear_open_log(self._connection)
        commit(erases)
        self.prune_copies(is_due=erases)
        for token, outcome in zip(requests, outcomes, strict=True):
            answer(self._connection, token, outcome)

    def prune_copies(self, is_due: bool = False) -> None:
        """After a commit. What Redis notes of a file's events goes with their record."""
        listed = NEWEST_EVENTS.find(self._stream.state)
        if listed is not None and (is_due or listed is not self._listed):
            prune_copies(self._connection, set(listed[:, 1].tolist()))
        self._listed = listed

    def _carry_out(self, request: Request, ends: Offsets | None) -> Outcome:
        try:
            if isinstance(request, EraseRequest):
                erased = set(self._stream.erase(request.mode, request.ids, ends).erased)
                log.info("erased %d ids of %s", len(erased), request.mode)
                return Outcome(found=[name in erased for name in request.ids])
            self._stream.resize(request.rank)
            log.info("changed the rank to %d", request.rank)
            return Outcome()
        except InputError as error:
            return Outcome(error=str(error))


def handle_without_aggregator(config: Config, store: RedisStore) -> None:
    """As the writer. One that starts meanwhile takes over, and finds the requests waiting."""
    if (state := store.claim()) is None:
        raise store.connection.missing_model()
    stream = Stream(config.with_rank(SETTINGS.get(state).rank), state)
    RequestHandler(store.connection, stream).handle(lambda: None, lambda _: store.commit(state))
