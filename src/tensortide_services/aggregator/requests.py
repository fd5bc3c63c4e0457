"""Carrying out what `tensortide erase`, `resize` and `accept` ask of a served model."""

import logging
from collections.abc import Callable
from contextlib import suppress

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tensortide.anomalies.acceptance import accept_changes
from tensortide.config.root import Config
from tensortide.erasure.tombstones import Offsets
from tensortide.errors import InputError
from tensortide.state.schema.coverage import NEWEST_EVENTS
from tensortide.state.schema.model import SETTINGS
from tensortide.store.connection import Connection
from tensortide.store.copies import prune_copies
from tensortide.store.open_log import clear_open_log
from tensortide.store.redis_store import RedisStore
from tensortide.store.requests import AcceptRequest, EraseRequest, Outcome, Request, answer, pending
from tensortide.stream import Stream
from tensortide_services.aggregator.erasure_log import ErasureLog
from tensortide_services.kafka.brokers import ADMIN_SECONDS
from tensortide_services.kafka.clients import new_admin
from tensortide_services.kafka.cluster import ensure_topics

log = logging.getLogger(__name__)


class RequestHandler:
    """For whoever has claimed the model."""

    def __init__(self, connection: Connection, stream: Stream, erasures: ErasureLog | None) -> None:
        self._connection, self._stream, self._erasures = connection, stream, erasures
        self._listed = NEWEST_EVENTS.find(stream.state)

    def reconcile(self, commit: Callable[[bool], None]) -> None:
        """With the log of erasures. Call it before `handle`."""
        if self._erasures and self._erasures.reconcile(self._stream):
            self._commit(commit, True)

    def handle(self, commit: Callable[[bool], None]) -> None:
        """Carry out all that wait, in one commit, which is told whether ids have been erased."""
        if not (requests := pending(self._connection)):
            return
        erases = _erases(requests)
        ends = self._erasures.source_ends() if erases and self._erasures else None
        outcomes = [self._carry_out(request, ends) for request in requests.values()]
        if self._erasures:
            self._erasures.reconcile(self._stream)
        self._commit(commit, erases)
        for token, outcome in zip(requests, outcomes, strict=True):
            answer(self._connection, token, outcome)

    def prune_copies(self, is_due: bool = False) -> None:
        """After a commit. What Redis notes of a file's events goes with their record."""
        listed = NEWEST_EVENTS.find(self._stream.state)
        if listed is not None and (is_due or listed is not self._listed):
            prune_copies(self._connection, set(listed[:, 1].tolist()))
        self._listed = listed

    def _commit(self, commit: Callable[[bool], None], has_erased: bool) -> None:
        if has_erased:
            clear_open_log(self._connection)
        commit(has_erased)
        self.prune_copies(is_due=has_erased)

    def _carry_out(self, request: Request, ends: Offsets | None) -> Outcome:
        try:
            if isinstance(request, EraseRequest):
                erased = set(self._stream.erase(request.mode, request.ids, ends).erased)
                log.info("erased %d ids of %s", len(erased), request.mode)
                found = [name in erased for name in request.ids]
                return Outcome(found=found, is_unlogged=self._erasures is None)
            if isinstance(request, AcceptRequest):
                accept_changes(self._stream.state, request.position)
            else:
                self._stream.resize(request.rank)
                log.info("changed the rank to %d", request.rank)
            return Outcome()
        except InputError as error:
            return Outcome(error=str(error))


def handle_without_aggregator(config: Config, store: RedisStore) -> None:
    """As the writer. One that starts meanwhile takes over, and finds the requests waiting."""
    if _erases(pending(store.connection)):
        with suppress(KafkaException):
            return _handle_as_writer(config, store, _reach_erasure_log(config))
    _handle_as_writer(config, store, None)


def _handle_as_writer(config: Config, store: RedisStore, erasures: ErasureLog | None) -> None:
    if (state := store.claim()) is None:
        raise store.connection.missing_model()
    stream = Stream(config.with_rank(SETTINGS.get(state).rank), state)
    handler = RequestHandler(store.connection, stream, erasures)
    for step in handler.reconcile, handler.handle:
        step(lambda _: store.commit(state))


def _reach_erasure_log(config: Config) -> ErasureLog:
    admin = new_admin(config)
    # A writer would wait for an absent broker for ever.
    return ErasureLog(config, admin, ensure_topics(admin, config), lambda: _probe(admin))


def _probe(admin: AdminClient) -> None:
    admin.list_topics(timeout=ADMIN_SECONDS)


def _erases(requests: dict[bytes, Request]) -> bool:
    return any(isinstance(request, EraseRequest) for request in requests.values())
