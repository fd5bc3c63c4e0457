"""The aggregator's loop: apply each manifest that builds on the model, and commit."""

import logging
import secrets
import time
from contextlib import ExitStack, closing

import msgspec

from tensortide.errors import DivergedError, InputError
from tensortide.state.schema.pipeline import CHECKPOINT, Checkpoint, Refusal
from tensortide.store.redis_store import RedisStore
from tensortide.stream import Stream
from tensortide_services.aggregator.backend import WorkerBackend
from tensortide_services.aggregator.exchange import Exchange
from tensortide_services.aggregator.reporter import Reporter
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.protocol.checkpoint import can_continue, stored_checkpoint, stored_commit
from tensortide_services.protocol.manifest import Manifest, fingerprint
from tensortide_services.runtime.lease import AggregatorStatus, take_lead
from tensortide_services.runtime.service import Restart, Service

log = logging.getLogger(__name__)

# In a backlog, the windows of this long share one commit.
_SECONDS_BETWEEN_COMMITS = 0.05
_SECONDS_BETWEEN_CHECKS = 0.5


def run_aggregator(service: Service, cluster: Cluster, resources: ExitStack) -> None:
    config = service.config
    store, lease = take_lead(service, resources)
    exchange = Exchange(service, cluster, resources)
    lease.status = lambda: AggregatorStatus(exchange.is_idle, exchange.partitions)
    state = store.claim()
    stream = Stream(config, state if state and can_continue(config, state) else None)
    reporter = resources.enter_context(closing(Reporter(service, cluster.topics.anomalies, stream)))
    reporter.after_commit(store.version)
    aggregator = Aggregator(service, exchange, store, stream, reporter)
    log.info("at work from version %d", store.version)
    service.health.started = True
    while True:
        aggregator.turn()


class Aggregator:
    def __init__(
        self,
        service: Service,
        exchange: Exchange,
        store: RedisStore,
        stream: Stream,
        reporter: Reporter,
    ) -> None:
        self._service, self._exchange, self._store = service, exchange, store
        self._stream, self._reporter = stream, reporter
        self._backend = stream.model.backend = WorkerBackend(exchange, service.config.pipeline)
        self._settings = fingerprint(service.config)
        self._checkpoint = self._committed = stored_checkpoint(stream.state)
        self._last_contact = time.monotonic()

    def turn(self) -> None:
        is_saved = self._checkpoint is self._committed
        manifest = self._exchange.next_manifest(0.1 if is_saved else 0)
        if manifest and self._fits(manifest):
            self._apply(manifest)
        elapsed = time.monotonic() - self._last_contact
        if self._checkpoint is not self._committed:
            if manifest is None or elapsed > _SECONDS_BETWEEN_COMMITS:
                self._commit()
        elif elapsed > _SECONDS_BETWEEN_CHECKS:
            self._check_redis()

    def _fits(self, manifest: Manifest) -> bool:
        """Repeats, and the manifests of a partitioner that was replaced, build on other commits."""
        if manifest.parent != self._checkpoint.commit:
            return False
        if manifest.settings != self._settings:
            self._service.health.wait_for("the partitioner", "its [events] or [model] differ")
            return False
        self._service.health.found("the partitioner")
        return True

    def _apply(self, manifest: Manifest) -> None:
        if window := manifest.window:
            shards = self._backend.with_sent_shards(window.entries.fetch(), manifest.layout)
            try:
                with self._service.metrics.timing("solve"), shards:
                    progress = self._stream.apply(window)
            except (DivergedError, InputError) as error:
                return self._refuse(Refusal(manifest.checkpoint.closed, str(error)))
            self._reporter.note_window(progress)
        self._stream.count_rejected(manifest.rejected)
        self._move_to(manifest.checkpoint)

    def _refuse(self, refusal: Refusal) -> None:
        """Commit a checkpoint unknown to the partitioner, from which it reads the refusal."""
        log.error("refused a window, whose events become dead letters: %s", refusal.reason)
        commit = secrets.token_hex(8)
        self._move_to(msgspec.structs.replace(self._checkpoint, commit=commit, refusal=refusal))

    def _move_to(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        CHECKPOINT.set(self._stream.state, checkpoint)

    def _commit(self) -> None:
        with self._service.metrics.timing("commit"):
            self._reporter.before_commit()
            self._store.commit(self._stream.state)
        self._committed, self._last_contact = self._checkpoint, time.monotonic()
        self._reporter.after_commit(self._store.version)

    def _check_redis(self) -> None:
        """With nothing to commit, only looking shows that Redis has lost a commit."""
        if stored_commit(self._service.config, self._store.head()) != self._committed.commit:
            raise Restart("Redis no longer holds this aggregator's last commit")
        self._last_contact = time.monotonic()
        self._reporter.refresh()
