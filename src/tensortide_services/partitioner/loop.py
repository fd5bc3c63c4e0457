"""The partitioner's loop: read, close what is complete, and stay a little ahead of Redis."""

import logging
import secrets
import time
from contextlib import ExitStack, closing

from tensortide.ingest.events.indexer import Indexer
from tensortide.state.schema.events import WINDOWS
from tensortide.state.schema.pipeline import Checkpoint
from tensortide.store.redis_store import RedisStore
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.kafka.offsets import has_commits, held_offsets
from tensortide_services.partitioner.dead_letters import DeadLetters
from tensortide_services.partitioner.in_flight import InFlight
from tensortide_services.partitioner.publisher import Publisher, index_batch
from tensortide_services.partitioner.reader import Reader
from tensortide_services.partitioner.resume import check_replay, resume_cursors
from tensortide_services.partitioner.trigger import Trigger
from tensortide_services.partitioner.window_buffer import ClosedBatch, WindowBuffer
from tensortide_services.protocol.checkpoint import can_continue, stored_checkpoint, stored_commit
from tensortide_services.protocol.manifest import Manifest, fingerprint
from tensortide_services.runtime.lease import AggregatorStatus, Lease, aggregator_status, take_lead
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.overlap import Overlap
from tensortide_services.runtime.service import Restart, Service
from tensortide_services.runtime.throttle import Throttle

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
        stored = store.load(("ids:", WINDOWS.part))
        state = stored if stored and can_continue(config, stored) else None
        self._settings, self._indexer = fingerprint(config), Indexer(config, state)
        checkpoint = stored_checkpoint(state)
        self._in_flight = InFlight(checkpoint)

        held = held_offsets(service.admin, topics.events)
        was_read = stored is None and has_commits(config, "partitioner", topics.events)
        cursors = resume_cursors(checkpoint, cluster.id, held, was_read, skip_gap)
        self._buffer = buffer = WindowBuffer(cursors, checkpoint.closed)
        self._waited = 0 if skip_gap else checkpoint.waiting
        self._dead_letters = resources.enter_context(closing(DeadLetters(service, topics, lease)))
        reader = Reader(service, topics.events, buffer, self._dead_letters, Overlap(store))
        self._reader = resources.enter_context(closing(reader))
        self._publisher = Publisher(service, topics, resources)
        self._trigger = Trigger(service, topics.events, buffer, reader)
        self._status = AggregatorStatus()
        self._checkpoints, self._resends = Throttle(0.5), Throttle(2.0)
        self._lag_reports = Throttle(1.0)
        self._busy_polls, self._idle_polls = Throttle(0.02), Throttle(0.25)
        # Starting anywhere but at the checkpoint is a decision that has to be stored.
        saved = [cursor.replay for cursor in checkpoint.cursors]
        self._has_moved = any(reader.positions) and reader.positions != saved
        log.info("at work from offsets %s", reader.positions)

    def turn(self) -> None:
        self._follow_redis()
        if self._lag_reports.is_due():
            self._service.metrics(Metric.WINDOWS_IN_FLIGHT).set(len(self._in_flight.manifests))
            self._trigger.report_lag()
        if not (self._publisher.pump() and self._in_flight.has_room):
            time.sleep(0.005)
            return
        for batch in self._trigger.closed_batches(bool(self._in_flight.manifests)):
            self._service.tick()
            self._send(batch)
            if not self._in_flight.has_room:
                return
        is_unsaved = self._dead_letters.uncounted or self._has_moved
        if is_unsaved and not self._buffer.is_replaying and self._checkpoints.is_due():
            self._send(None)

    def _send(self, batch: ClosedBatch | None) -> None:
        check_replay(self._waited, self._buffer.found_again)
        metrics, parent, window, layout = self._service.metrics, self._in_flight.latest, None, None
        if batch:
            with metrics.timing("index"):
                window = index_batch(batch, self._indexer, parent.refusal, self._dead_letters)
        with metrics.timing("ship"):
            if window:
                layout = self._publisher.send_shards(window, self._status.partitions)
            is_dealt_with = batch and parent.refusal and batch.name >= parent.refusal.batch
            checkpoint = Checkpoint(
                commit=secrets.token_hex(8),
                cluster=self._cluster.id,
                closed=self._buffer.closed,
                cursors=self._buffer.cursors(),
                refusal=None if is_dealt_with else parent.refusal,
                waiting=self._buffer.waiting_events,
            )
            rejected = self._dead_letters.flush()
            manifest = Manifest(parent.commit, checkpoint, self._settings, rejected, window, layout)
            self._in_flight.add(manifest)
            self._publisher.send_manifests([manifest])
        self._has_moved = False
        self._resends.postpone()

    def _follow_redis(self) -> None:
        in_flight = self._in_flight
        if not (self._busy_polls if in_flight.manifests else self._idle_polls).is_due():
            return
        self._status = aggregator_status(self._store.connection)
        before = in_flight.committed
        if not in_flight.acknowledge(stored_commit(self._service.config, self._store.head())):
            raise Restart("Redis holds a commit that this partitioner did not lead up to")
        if in_flight.committed is not before or not in_flight.manifests:
            self._commit_offsets()
        # An aggregator with nothing to do has lost the manifests, in a restart for instance.
        if in_flight.committed is not before or not self._status.idle or not self._publisher.pump():
            self._resends.postpone()
        elif self._resends.is_due():
            self._publisher.send_manifests(in_flight.manifests)

    def _commit_offsets(self) -> None:
        """With nothing in flight, what was read counts as consumed: a window needs all of it."""
        if not self._in_flight.manifests and not self._has_moved:
            self._reader.commit_offsets(self._reader.positions)
        elif cursors := self._in_flight.committed.cursors:
            self._reader.commit_offsets([cursor.replay for cursor in cursors])
