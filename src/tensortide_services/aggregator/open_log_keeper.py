"""Keeping the log of open events: beginning it, trimming it, and scoring what it holds."""

import hashlib
import time
from collections import defaultdict
from statistics import median

import msgspec

from tensortide.anomalies.reading import Anomaly
from tensortide.ingest.events.indexer import Indexer
from tensortide.query.open_events import OpenEvents, OpenLogFollower
from tensortide.state import State
from tensortide.state.schema.pipeline import CHECKPOINT, WAITING, Checkpoint
from tensortide.state.waiting import settled_count, unsettled
from tensortide.store.open_log import (
    LogPlace,
    begin_open_log,
    blank_ids,
    clear_open_log,
    read_open_log,
    record_type,
    trim_open_log,
    write_open_alerts,
)
from tensortide.store.redis_store import RedisStore
from tensortide_services.aggregator.anomaly_publisher import AnomalyPublisher
from tensortide_services.aggregator.epoch import Epoch
from tensortide_services.aggregator.open_alerts import MOST_SCORED, OpenAlerts
from tensortide_services.protocol.ranges import Range, spans
from tensortide_services.protocol.reports import fingerprint
from tensortide_services.runtime.service import Service

_SHORTEST_REST, _LONGEST_REST = 0.2, 5.0
_REST_PER_CPU_SECOND = 10
# The windows of a backlog are learnt before an alert would help, but the log has to be trimmed.
_LONGEST_DELAY = 20.0
# While most partitions have not been read to their ends for so long, the log has no fresh events.
_SECONDS_BEHIND, _DELAY_BEHIND = 2.0, 5.0


class OpenLogKeeper:
    def __init__(
        self, service: Service, store: RedisStore, state: State, publisher: AnomalyPublisher
    ) -> None:
        self._config, self._metrics = service.config, service.metrics
        self._store, self._state = store, state
        scored_bytes = MOST_SCORED * record_type(len(self._config.events.modes)).itemsize
        self._follower = OpenLogFollower(store.connection, scored_bytes)
        self._trimmed: tuple[object, ...] = ()
        self._due = time.monotonic()
        self._publisher, self._alerts = publisher, OpenAlerts(state)
        self._shown: list[Anomaly] | None = None

    def begin(self, epoch: Epoch, is_after_gap: bool) -> None:
        """Before the partitioners hear of the epoch."""
        connection, modes = self._store.connection, len(self._config.events.modes)
        if is_after_gap:
            clear_open_log(connection)
        topics = [(cursor.topic_id, cursor.partition) for cursor in epoch.cursors]
        basis = hashlib.sha256(msgspec.json.encode([fingerprint(self._config), topics])).hexdigest()
        settled = settled_count(self._state)
        begin_open_log(connection, self._store.writer, epoch.id, basis, settled, modes)
        self._shown = None

    def look_if_due(self, epoch: Epoch, indexer: Indexer, is_busy: bool) -> None:
        """All that has been learnt must be committed."""
        delay = _LONGEST_DELAY if is_busy else _DELAY_BEHIND * _is_behind(epoch)
        if time.monotonic() < self._due + delay:
            return
        began = time.thread_time()
        with self._metrics.timing("show"):
            generation = self._follower.place.generation
            self._follower.fetch()
            if self._follower.place.generation != generation:
                # They may name an id that has been erased.
                self._alerts = OpenAlerts(self._state)
            events = self._follower.settle(self._state)
            self._trim(epoch, has_events=bool(len(events)))
            self._score(epoch, events, indexer)
        rest = _REST_PER_CPU_SECOND * (time.thread_time() - began)
        self._due = time.monotonic() + min(max(rest, _SHORTEST_REST), _LONGEST_REST)

    def _score(self, epoch: Epoch, events: OpenEvents, indexer: Indexer) -> None:
        windows, horizon = epoch.trigger.open.by_start, epoch.trigger.horizon
        sizes = {start: window.events for start, window in windows.items() if start <= horizon}
        alerts = self._alerts.update(events, sizes, indexer)
        if alerts != self._shown:
            write_open_alerts(self._store.connection, epoch.id, msgspec.json.encode(alerts))
            self._publisher.publish_provisional(alerts)
            self._shown = alerts

    def _trim(self, epoch: Epoch, has_events: bool) -> None:
        settled, place = settled_count(self._state), self._follower.place
        # While events wait, nothing is to be done before the next commit or block.
        progress = settled, place.generation, place.block, 0 if has_events else place.record_bytes
        if progress != self._trimmed:
            trim_open_log(self._store.connection, epoch.id, settled, _needed(self._state))
            if self._config.events.expire and progress[:2] != self._trimmed[:2]:
                self._blank_settled(epoch)
            self._trimmed = progress

    def _blank_settled(self, epoch: Epoch) -> None:
        """An id that expires may share a block with events that still wait."""
        for block in read_open_log(self._store.connection, LogPlace()).blocks:
            records = block.records
            is_open = unsettled(self._state, records["source"], records["offset"], records["start"])
            if not is_open.all():
                blank_ids(self._store.connection, epoch.id, block, is_open)


def _is_behind(epoch: Epoch) -> bool:
    all_read_at = median(source.reported_all_read_at for source in epoch.trigger.sources.values())
    return time.time() > all_read_at + _SECONDS_BEHIND


def _needed(state: State) -> list[list[int]]:
    """The offsets that wait or are unread, as `trim_open_log` takes them."""
    rows, waiting = WAITING.find(state), defaultdict(list)
    for each in map(Range._make, [] if rows is None else rows.tolist()):
        waiting[each.source].append((each.first, each.last))
    return [
        [*(end for s in spans(waiting[n]) for end in (s.start, s.stop)), cursor.position.offset]
        for n, cursor in enumerate(CHECKPOINT.get(state, Checkpoint("")).cursors)
    ]
