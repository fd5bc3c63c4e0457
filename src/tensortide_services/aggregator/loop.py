"""The aggregator's loop: begin an epoch from the last commit, learn what closes, and commit."""

import logging
import secrets
import time
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from msgspec.structs import replace

from tensortide.erasure.tombstones import drop_passed
from tensortide.state import State
from tensortide.state.schema.erasure import HAS_NEW_TOMBSTONES
from tensortide.state.schema.pipeline import CHECKPOINT, WAITING, Checkpoint
from tensortide.store.redis_store import RedisStore
from tensortide.stream import Stream
from tensortide_services.aggregator.commit_pacer import CommitPacer
from tensortide_services.aggregator.epoch import Epoch
from tensortide_services.aggregator.erasure_log import ErasureLog
from tensortide_services.aggregator.exchange import Exchange, FromPartitioner
from tensortide_services.aggregator.learner import BatchLearner
from tensortide_services.aggregator.open_log_keeper import OpenLogKeeper
from tensortide_services.aggregator.rejector import STRAY, Rejector
from tensortide_services.aggregator.reporter import Reporter
from tensortide_services.aggregator.requests import RequestHandler
from tensortide_services.aggregator.resume import (
    gap_message,
    has_the_topics,
    removed_strays,
    rewritten,
)
from tensortide_services.aggregator.source_topics import SourceTopics
from tensortide_services.aggregator.waiting_log import WaitingLog
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.kafka.sources import kafka_identity, source_logs
from tensortide_services.protocol.checkpoint import can_continue, stored_checkpoint, stored_commit
from tensortide_services.protocol.ranges import Range
from tensortide_services.protocol.reports import (
    LogChanged,
    Origin,
    Pace,
    Plan,
    Reports,
    SkipGap,
    fingerprint,
)
from tensortide_services.protocol.work import Release
from tensortide_services.runtime.freed_memory import keeping_freed_memory
from tensortide_services.runtime.lease import Lease
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Restart, Service
from tensortide_services.runtime.throttle import Throttle

log = logging.getLogger(__name__)

# With no window to commit, what has been read and rejected is stored this often.
_SECONDS_BETWEEN_CHECKPOINTS = 1.0
_SECONDS_BETWEEN_CHECKS = 0.5
_SECONDS_OF_GAP = 5
# An erasure causes a replay. So that a series of them cannot stop the stream, requests wait for one
# that moves on, and then for as long again as it took, up to a limit.
_SECONDS_OF_STALLED_REPLAY, _MOST_SECONDS_AFTER_REPLAY = 3.0, 10.0
_GAP = "a partitioner with --skip-gap"


def run_aggregator(service: Service, cluster: Cluster, resources: ExitStack) -> None:
    config, admin = service.config, service.admin
    store = resources.enter_context(closing(RedisStore(config.redis, config.name)))
    # Before the lease, so that wrong settings do not disturb a process that is at work.
    if head := store.head():
        can_continue(config, head)
    is_at_home = has_the_topics(
        stored_checkpoint(head), cluster.id, source_logs(admin, cluster, config)
    )
    lease = Lease(service, store.connection, kafka_identity(admin, cluster), is_at_home)
    resources.enter_context(lease.held())
    resources.enter_context(keeping_freed_memory(service))
    aggregator = Aggregator(service, cluster, resources, store, lease, store.claim())
    log.info("at work from version %d", store.version)
    service.health.started = True
    while True:
        aggregator.run_epoch()


class Aggregator:
    def __init__(
        self,
        service: Service,
        cluster: Cluster,
        resources: ExitStack,
        store: RedisStore,
        lease: Lease,
        stored: State | None,
    ) -> None:
        config, topics, keep = service.config, cluster.topics, resources.enter_context
        self._service, self._cluster, self._store, self._lease = service, cluster, store, lease
        self._stream = Stream(config, stored if stored and can_continue(config, stored) else None)
        self._committed = stored_checkpoint(self._stream.state)
        self._sources, self._exchange = (
            SourceTopics(service, cluster),
            Exchange(service, cluster, resources),
        )
        self._reporter = keep(closing(Reporter(service, topics.anomalies, self._stream)))
        self._rejector = keep(closing(Rejector(service, topics.dead_letters, store, lease.confirm)))
        self._learner = BatchLearner(
            service, self._stream, self._exchange, self._rejector, self._reporter
        )
        self._reporter.after_commit(store.version)
        erasures = ErasureLog(config, service.admin, cluster, service.tick)
        self._requests = RequestHandler(store.connection, self._stream, erasures)
        self._requests_due = 0.0
        self._open_log = OpenLogKeeper(service, store, self._stream.state, self._reporter.anomalies)
        self._epoch: Epoch | None = None
        self._gap: str | None = None
        self._is_skipping = self._has_replayed = False
        self._rewritten: dict[int, int] = {}
        self._checks, self._waiting_log = Throttle(_SECONDS_BETWEEN_CHECKS), WaitingLog()
        self._exchange.on_message, lease.pace = self._hear, self._pace

    def run_epoch(self) -> None:
        if not (epoch := self._begin_epoch()):
            return
        self._replay(epoch)
        if not epoch.trigger.is_replaying and self._accepts_replay(epoch):
            self._learn_until_end(epoch)
        if epoch.ended:
            log.info("replaying from the last commit: %s", epoch.ended)

    def _replay(self, epoch: Epoch) -> None:
        began = moved = time.monotonic()
        while epoch.trigger.is_replaying and self._goes_on(epoch):
            replayed, self._requests_due = (
                epoch.trigger.replayed,
                moved + _SECONDS_OF_STALLED_REPLAY,
            )
            self._listen(epoch, 0.1)
            moved = moved if epoch.trigger.replayed == replayed else time.monotonic()
        now = time.monotonic()
        self._requests_due = now + min(now - began, _MOST_SECONDS_AFTER_REPLAY)

    def _begin_epoch(self) -> Epoch | None:
        last, self._epoch, self._has_replayed = self._epoch, None, False
        self._record_losses()
        # A commit would hide that Redis has lost the model, until that has been looked into.
        if self._store.version:
            self._requests.reconcile(self._commit_requested)
        self._rejector.begin_epoch(self._store)
        self._write_letters()
        self._reject_removed_strays()
        resumption = self._sources.resume(self._committed, self._waited(), self._store.version > 0)
        losses = {n: cursor for n, cursor in enumerate(resumption.cursors) if cursor.loss}
        if any(self._committed.cursors[n].loss != cursor.loss for n, cursor in losses.items()):
            cursors = [losses.get(n, cursor) for n, cursor in enumerate(self._committed.cursors)]
            self._amend(cursors=cursors)
        if resumption.gaps and not self._is_skipping:
            self._stop_at_gap(resumption.gaps)
            return None
        for gap in dict.fromkeys(resumption.gaps):
            log.warning("skipping a gap: %s", gap)
        self._gap = None
        self._service.health.found(_GAP)
        self._requests.reconcile(self._commit_requested)

        config, router = self._service.config, self._learner.router
        is_inherited = self._committed.is_inherited or bool(resumption.gaps)
        start = replace(self._committed, cluster=self._cluster.id, is_inherited=is_inherited)
        retention = self._sources.retention()
        self._epoch = epoch = Epoch(config, start, resumption, self._learner.is_learnt, retention)
        self._reporter.cursors = epoch.cursors
        workers = self._exchange.registry.workers
        router.begin_epoch(workers, last.panes if last else list)
        for partition in workers:
            self._exchange.send(partition, Release(epoch.id, []))
        cursors_read = {source: epoch.cursors[source] for source in resumption.sources}
        routed = router.routing, list(router.workers)
        self._open_log.begin(epoch, bool(resumption.gaps))
        self._lease.publish(
            Plan(epoch.id, fingerprint(config), cursors_read, resumption.waiting, *routed)
        )
        self._service.metrics(Metric.EPOCHS_TOTAL).inc()
        return epoch

    def _accepts_replay(self, epoch: Epoch) -> bool:
        """Rejects before the checkpoint get no new letter, so missing events would vanish."""
        waited, found = self._committed.to_replay, epoch.trigger.replayed
        has_erased = HAS_NEW_TOMBSTONES.exists(self._stream.state)
        if self._is_skipping or (has_erased and found <= waited):
            HAS_NEW_TOMBSTONES.remove(self._stream.state)
            self._commit_epoch(epoch)
            # A partitioner may have noted an erased id's copy just before it heard of this epoch.
            self._requests.prune_copies(is_due=has_erased)
        elif found != waited:
            self._epoch = None
            self._stop_at_gap(
                [
                    f"{waited:,} were waiting in open windows, and {found:,} can be read now. If "
                    "the topic was not compacted, change [events] or [schema_registry] back until "
                    "those windows have closed"
                ]
            )
            return False
        self._is_skipping, self._has_replayed = False, True
        return True

    def _learn_until_end(self, epoch: Epoch) -> None:
        pacer, idle = CommitPacer(), Throttle(_SECONDS_BETWEEN_CHECKPOINTS)
        trigger, offsets = epoch.trigger, epoch.offsets
        while True:
            goes_on = self._goes_on(epoch)
            batch = trigger.next_batch() if goes_on else None
            if batch:
                pacer.note_batch()
                self._note_in_flight(pacer.batches + trigger.due_batches)
                self._learner.learn(batch, epoch.id)
            if pacer.batches:
                is_due = not goes_on or pacer.is_due(batch is not None)
            else:
                is_due = (not goes_on or idle.is_due()) and self._has_news(epoch, offsets)
            if is_due:
                with pacer.committing():
                    self._commit_epoch(epoch)
                offsets = epoch.offsets
                self._note_in_flight(trigger.due_batches)
            if not goes_on:
                return
            if not pacer.batches:
                is_busy = bool(trigger.due_batches or pacer.rest)
                self._open_log.look_if_due(epoch, self._learner.indexer, is_busy)
            self._listen(epoch, 0 if batch else min(pacer.rest or 0.1, 0.1))

    def _has_news(self, epoch: Epoch, offsets: dict[int, int]) -> bool:
        has_read = epoch.offsets != offsets or epoch.waiting() != self._committed.waiting
        return has_read or self._reporter.has_news

    def _goes_on(self, epoch: Epoch) -> bool:
        can_replay = epoch.trigger.open.events <= self._cluster.brokers.replayable_events
        workers = self._exchange.registry.workers
        epoch.ended = epoch.ended or self._learner.router.why_change(workers, can_replay)
        if can_replay and epoch.is_fragmented:
            epoch.ended = epoch.ended or "the open windows are in many small panes"
        return not epoch.ended

    def _listen(self, epoch: Epoch, seconds: float) -> None:
        self._exchange.listen(seconds)
        if not self._checks.is_due():
            return
        self._check_redis()
        if self._sources.have_changed():
            raise Restart("the source topics have changed")
        self._service.metrics(Metric.OPEN_EVENTS).set(epoch.waiting_events)
        self._reporter.lateness = epoch.trigger.lateness
        self._reporter.refresh()
        self._waiting_log.note(self._committed.waiting, time.monotonic())
        is_settled = self._has_replayed or epoch.trigger.is_replaying
        if is_settled and time.monotonic() >= self._requests_due:
            self._requests.handle(self._commit_requested)

    def _commit_requested(self, has_erased: bool) -> None:
        """The events that wait in memory may be an erased id's, so they are read again."""
        epoch = self._epoch
        if epoch and self._has_replayed:
            self._commit_epoch(epoch)
        else:
            self._amend()
        if epoch and has_erased:
            epoch.ended = "ids have been erased"
        if has_erased:
            self._reporter.anomalies.note_erasure()
        self._reporter.note_change()

    def _hear(self, message: FromPartitioner) -> None:
        epoch = self._epoch
        if isinstance(message, SkipGap):
            self._is_skipping |= message.gap == self._gap
        elif epoch and isinstance(message, Reports):
            epoch.add(message, time.time(), self._learner.router.note_reported)
        elif epoch and isinstance(message, LogChanged) and message.epoch == epoch.id:
            epoch.ended = "a source partition is not as it was"
            if message.rewritten_offset is not None:
                self._rewritten[message.source] = message.rewritten_offset

    def _pace(self) -> Pace:
        """The lease's thread calls this."""
        epoch, committed = self._epoch, self._committed
        if epoch is None:
            return Pace(self._lease.kafka, gap=self._gap)
        origin: Origin = "inherited" if committed.is_inherited else "topics"
        origin = origin if self._store.version else "none"
        return Pace(
            self._lease.kafka, epoch.id, time.time(), epoch.offsets, origin, not self._has_replayed
        )

    def _stop_at_gap(self, gaps: list[str]) -> None:
        """For a while, after which the next epoch looks again."""
        self._gap, deadline = gap_message(gaps), time.monotonic() + _SECONDS_OF_GAP
        self._service.health.wait_for(_GAP, self._gap)
        while not self._is_skipping and time.monotonic() < deadline:
            self._exchange.listen(0.2)
            self._check_redis()
            if self._store.version:
                self._requests.handle(self._commit_requested)

    def _record_losses(self) -> None:
        if self._rewritten:
            cursors = list(self._committed.cursors)
            for source, offset in self._rewritten.items():
                cursors[source] = rewritten(cursors[source], offset)
            self._amend(cursors=cursors)
            self._rewritten.clear()

    def _reject_removed_strays(self) -> None:
        if not (waited := self._waited()):
            return
        if removed := set(removed_strays(self._committed, waited, self._sources.logs())):
            self._rejector.add(sorted(removed), *STRAY)
            self._set_waiting([each for each in waited if each not in removed])
            left = self._committed.to_replay - sum(each.events for each in removed)
            self._amend(to_replay=left, rejections=self._rejector.take())
            self._write_letters()

    def _write_letters(self) -> None:
        if rejections := self._committed.rejections:
            self._rejector.write_letters(self._committed, self._sources.logs())
            self._stream.count_rejected(sum(each.events for each in rejections))
            self._amend(rejections=[])

    def _set_waiting(self, ranges: list[Range]) -> None:
        WAITING.set(self._stream.state, np.array(ranges, np.int64).reshape(-1, len(Range._fields)))

    def _waited(self) -> list[Range]:
        rows = WAITING.find(self._stream.state)
        return [] if rows is None else list(map(Range._make, rows.tolist()))

    def _commit_epoch(self, epoch: Epoch) -> None:
        # A partitioner would read a topic that was made anew at the offsets of the old one.
        if self._sources.have_changed():
            raise Restart("the source topics have changed")
        self._stream.count_rejected(epoch.trigger.rejected)
        epoch.trigger.rejected = 0
        self._set_waiting(epoch.trigger.open.ranges)
        drop_passed(self._stream.state, epoch.first_needed)
        self._commit(replace(epoch.checkpoint(), rejections=self._rejector.take()))
        self._write_letters()

    def _amend(self, **changes: Any) -> None:
        self._commit(replace(self._committed, commit=secrets.token_hex(8), **changes))

    def _commit(self, checkpoint: Checkpoint) -> None:
        CHECKPOINT.set(self._stream.state, checkpoint)
        with self._service.metrics.timing("commit"):
            self._reporter.before_commit()
            self._store.commit(self._stream.state)
        self._committed = checkpoint
        self._requests.prune_copies()
        self._reporter.after_commit(self._store.version)

    def _check_redis(self) -> None:
        """With nothing to commit, only looking shows that Redis has lost a commit."""
        if stored_commit(self._service.config, self._store.head()) != self._committed.commit:
            raise Restart("Redis no longer holds this aggregator's last commit")

    def _note_in_flight(self, batches: int) -> None:
        self._service.metrics(Metric.WINDOWS_IN_FLIGHT).set(batches)
