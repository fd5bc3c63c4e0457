"""The worker's loop. Its consumer group decides which partitions of the work topic it serves."""

import logging
import secrets
from contextlib import ExitStack, closing

from tensortide.backends.interface import Backend
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.protocol.chunks import BadMessage
from tensortide_services.protocol.work import CacheMiss, Heartbeat, PassRequest, PassResult, Shard
from tensortide_services.runtime.inbox import Inbox
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.outbox import Outbox
from tensortide_services.runtime.service import Service
from tensortide_services.runtime.throttle import Throttle
from tensortide_services.worker.executor import Executor

log = logging.getLogger(__name__)


def run_worker(service: Service, cluster: Cluster, resources: ExitStack, backend: Backend) -> None:
    inbox = resources.enter_context(
        closing(Inbox(service, cluster, "workers", Shard | PassRequest))
    )
    outbox = Outbox(service, cluster.topics.partials, "aggregator")
    resources.enter_context(closing(outbox))
    inbox.share(cluster.topics.work)
    worker = Worker(service, inbox, outbox, backend)
    service.health.started = True
    while True:
        service.tick()
        worker.turn()


class Worker:
    def __init__(self, service: Service, inbox: Inbox, outbox: Outbox, backend: Backend) -> None:
        self._metrics, self._inbox, self._outbox = service.metrics, inbox, outbox
        self._executor = Executor(backend)
        self._last_answers: dict[int, PassResult] = {}
        self._heartbeat = Heartbeat(secrets.token_hex(8), [])
        self._heartbeats = Throttle(1.0)

    def turn(self) -> None:
        for partition, message in self._inbox.receive(0.1 if self._outbox.pump() else 0.002):
            try:
                if isinstance(message, Shard):
                    self._executor.keep(partition, message)
                else:
                    self._serve(partition, message)
            except BadMessage as fault:
                self._inbox.refuse(fault)
        self._send_heartbeat()

    def _serve(self, partition: int, request: PassRequest) -> None:
        last = self._last_answers.get(partition)
        if last is None or last.id != request.id:
            self._outbox.send(partition, self._compute(partition, request))
        elif not self._outbox.is_backed_up(partition):
            self._outbox.send(partition, last)

    def _compute(self, partition: int, request: PassRequest) -> PassResult | CacheMiss:
        before = self._executor.entries_computed
        with self._metrics.timing("compute"):
            answer = self._executor.answer(partition, request)
        self._metrics(Metric.ENTRIES_COMPUTED_TOTAL).inc(self._executor.entries_computed - before)
        if isinstance(answer, PassResult):
            self._last_answers[partition] = answer
        return answer

    def _send_heartbeat(self) -> None:
        partitions = self._inbox.partitions
        if has_changed := partitions != self._heartbeat.partitions:
            log.info("serving partitions %s", partitions)
            self._metrics(Metric.ASSIGNED_PARTITIONS).set(len(partitions))
            self._heartbeat.partitions = partitions
        if has_changed or self._heartbeats.is_due():
            self._executor.forget_unused()
            if partitions and not self._outbox.is_backed_up(partitions[0]):
                self._outbox.send(partitions[0], self._heartbeat)
