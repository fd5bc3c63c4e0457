"""Keeping the log of open events: beginning it, trimming it, and scoring what it holds."""

import hashlib
import time

import msgspec
import numpy as np

from tensortide.core.positions import distinct
from tensortide.query.open_events import OpenEvents, OpenLogFollower
from tensortide.state import State
from tensortide.state.waiting import settled_count
from tensortide.store.open_log import begin_open_log, clear_open_log, trim_open_log
from tensortide.store.redis_store import RedisStore
from tensortide_services.aggregator.epoch import Epoch
from tensortide_services.protocol.reports import fingerprint
from tensortide_services.runtime.service import Service

_SHORTEST_REST, _LONGEST_REST = 0.2, 5.0
_REST_PER_CPU_SECOND = 15


class OpenLogKeeper:
    def __init__(self, service: Service, store: RedisStore, state: State) -> None:
        self._config, self._metrics = service.config, service.metrics
        self._store, self._state = store, state
        self._follower = OpenLogFollower(store.connection)
        self._trimmed: tuple[object, ...] = ()
        self._due = 0.0

    def begin(self, epoch: Epoch, is_after_gap: bool) -> None:
        """Before the partitioners hear of the epoch."""
        connection, modes = self._store.connection, len(self._config.events.modes)
        if is_after_gap:
            clear_open_log(connection)
        topics = [(cursor.topic_id, cursor.partition) for cursor in epoch.cursors]
        basis = hashlib.sha256(msgspec.json.encode([fingerprint(self._config), topics])).hexdigest()
        settled = settled_count(self._state)
        begin_open_log(connection, self._store.writer, epoch.id, basis, settled, modes)

    def look_if_due(self, epoch: Epoch) -> None:
        """All that has been learnt must be committed."""
        if time.monotonic() < self._due:
            return
        began = time.thread_time()
        with self._metrics.timing("show"):
            self._follower.fetch()
            events = self._follower.settle(self._state)
            self._trim(epoch, events)
        rest = _REST_PER_CPU_SECOND * (time.thread_time() - began)
        self._due = time.monotonic() + min(max(rest, _SHORTEST_REST), _LONGEST_REST)

    def _trim(self, epoch: Epoch, events: OpenEvents) -> None:
        settled, place = settled_count(self._state), self._follower.place
        if (settled, place.generation, place.block) != self._trimmed or not len(events):
            blocks = [distinct(segment.blocks) for segment in events.segments]
            kept = np.concatenate([np.arange(0), *blocks]).tolist()
            trim_open_log(self._store.connection, epoch.id, settled, place, kept)
            self._trimmed = settled, place.generation, place.block
