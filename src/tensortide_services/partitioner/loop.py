"""The partitioner's loop: read, close what is complete, and stay a little ahead of Redis."""

import logging
import secrets
import time
from contextlib import ExitStack, closing

from tensortide.ingest.events.indexer import Indexer
from tensortide.store.redis_store import RedisStore
from tensortide_services.kafka.offsets import has_commits, held_offsets
from tensortide_services.kafka.topics import Cluster
from tensortide_services.messages.manifest import Manifest, fingerprint
from tensortide_services.messages.restart_point import (
    RestartPoint,
    can_continue,
    restart_point,
    stored_commit,
)
from tensortide_services.partitioner.cutter import Batch, Cutter
from tensortide_services.partitioner.dead_letters import DeadLetters
from tensortide_services.partitioner.flight import Flight
from tensortide_services.partitioner.reader import Reader
from tensortide_services.partitioner.resume import check_replay, resume_cursors
from tensortide_services.partitioner.shipper import Shipper, index_batch
from tensortide_services.partitioner.timekeeper import Timekeeper
from tensortide_services.runtime.lease import Lease, Notice, aggregator_notice, take_lead
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.pace import Pace
from tensortide_services.runtime.service import Restart, Service

log = logging.getLogger(__name__)


def run_partitioner(
    service: Service, cluster: Cluster, resources: ExitStack, skip_gap: bool
) -> None:
    store, lease = take_lead(service, resources)
    partitioner = Partitioner(service, cluster, resources, store, lease, skip_gap)
    service.health.started = True
    while True:
        service.tick()
        partitioner.turn()


class Partitioner:
    def __init__(
        self,
        service: Service,
        cluster: Cluster,
        resources: ExitStack,
        store: RedisStore,
        lease: Lease,
        skip_gap: bool,
    ) -> None:
        config, topics = service.config, cluster.topics
        self._service, self._cluster, self._store = service, cluster, store
        stored = store.load(("ids:", "table:windows"))
        state = stored if stored and can_continue(config, stored.meta) else None
        self._settings, self._indexer = fingerprint(config), Indexer(config, state)
        point = restart_point(state.meta if state else None)
        self._flight = Flight(point)

        held = held_offsets(service, topics.events)
        was_read = stored is None and has_commits(service, "partitioner", topics.events)
        cursors = resume_cursors(point, cluster.id, held, was_read, skip_gap)
        self._cutter = cutter = Cutter(cursors, point.closed)
        self._waited = 0 if skip_gap else point.waiting
        self._dead = resources.enter_context(closing(DeadLetters(service, topics, lease)))
        reader = Reader(service, topics.events, cutter, self._dead)
        self._reader = resources.enter_context(closing(reader))
        self._shipper = Shipper(service, topics, resources)
        self._timekeeper = Timekeeper(service, topics.events, cutter, reader)
        self._notice = Notice()
        self._checkpoints, self._repeats = Pace(0.5), Pace(2.0)
        self._surveys, self._busy_looks, self._idle_looks = Pace(1.0), Pace(0.02), Pace(0.25)
        # Starting anywhere but at the restart point is a decision that has to be stored.
        saved = [cursor.replay for cursor in point.cursors]
        self._has_moved = any(reader.positions) and reader.positions != saved
        log.info("at work from offsets %s", reader.positions)

    def turn(self) -> None:
        self._follow_redis()
        if self._surveys.is_due():
            self._service.metrics(Metric.WINDOWS_IN_FLIGHT).set(len(self._flight.manifests))
            self._timekeeper.survey()
        if not (self._shipper.pump() and self._flight.has_room):
            time.sleep(0.005)
            return
        for batch in self._timekeeper.closed_batches(bool(self._flight.manifests)):
            self._service.tick()
            self._send(batch)
            if not self._flight.has_room:
                return
        is_unsaved = self._dead.uncounted or self._has_moved
        if is_unsaved and not self._cutter.is_replaying and self._checkpoints.is_due():
            self._send(None)

    def _send(self, batch: Batch | None) -> None:
        check_replay(self._waited, self._cutter.found_again)
        metrics, parent, window, layout = self._service.metrics, self._flight.latest, None, None
        if batch:
            with metrics.timing("index"):
                window = index_batch(batch, self._indexer, parent.refusal, self._dead)
        with metrics.timing("ship"):
            if window:
                layout = self._shipper.ship_shards(window, self._notice.lanes)
            is_dealt_with = batch and parent.refusal and batch.name >= parent.refusal.batch
            point = RestartPoint(
                commit=secrets.token_hex(8),
                cluster=self._cluster.id,
                closed=self._cutter.closed,
                cursors=self._cutter.cursors(),
                refusal=None if is_dealt_with else parent.refusal,
                waiting=self._cutter.waiting_events,
            )
            rejected = self._dead.settle()
            manifest = Manifest(parent.commit, point, self._settings, rejected, window, layout)
            self._flight.add(manifest)
            self._shipper.send([manifest])
        self._has_moved = False
        self._repeats.postpone()

    def _follow_redis(self) -> None:
        flight = self._flight
        if not (self._busy_looks if flight.manifests else self._idle_looks).is_due():
            return
        self._notice = aggregator_notice(self._store.connection)
        before = flight.committed
        if not flight.land(stored_commit(self._service.config, self._store.head())):
            raise Restart("Redis holds a commit that this partitioner did not lead up to")
        if flight.committed is not before or not flight.manifests:
            self._publish()
        # An aggregator with nothing to do has lost the manifests, in a restart for instance.
        if flight.committed is not before or not self._notice.idle or not self._shipper.pump():
            self._repeats.postpone()
        elif self._repeats.is_due():
            self._shipper.send(flight.manifests)

    def _publish(self) -> None:
        """With nothing in flight, what was read counts as consumed: a window needs all of it."""
        if not self._flight.manifests and not self._has_moved:
            self._reader.publish(self._reader.positions)
        elif cursors := self._flight.committed.cursors:
            self._reader.publish([cursor.replay for cursor in cursors])
