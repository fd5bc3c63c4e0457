"""The worker's loop. Its consumer group decides which partitions of the work topic it serves."""

import logging
import secrets
from contextlib import ExitStack, closing, suppress

from confluent_kafka import KafkaException

from tensortide.backends.interface import Backend
from tensortide.errors import BadMessage
from tensortide_services.kafka.clients import session_seconds
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.protocol.work import (
    Answer,
    Broadcast,
    Fetch,
    Heartbeat,
    Packets,
    Release,
    Reminder,
    Round,
)
from tensortide_services.runtime.freed_memory import keeping_freed_memory
from tensortide_services.runtime.inbox import Inbox
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.outbox import Outbox
from tensortide_services.runtime.service import Service
from tensortide_services.runtime.throttle import Throttle
from tensortide_services.worker.broadcasts import Broadcasts
from tensortide_services.worker.shards import HeldShards

log = logging.getLogger(__name__)

_Work = Packets | Round | Fetch | Reminder | Release
_WAITING_SECONDS, _HEARTBEATS_PER_TIMEOUT = 0.25, 6


def run_worker(service: Service, cluster: Cluster, resources: ExitStack, backend: Backend) -> None:
    resources.enter_context(keeping_freed_memory(service))
    worker = Worker(service, cluster, resources, backend)
    service.health.started = True
    while True:
        service.tick()
        worker.turn()


class Worker:
    def __init__(
        self, service: Service, cluster: Cluster, resources: ExitStack, backend: Backend
    ) -> None:
        keep, topics = resources.enter_context, cluster.topics
        self._service, self._shards = service, HeldShards(backend)
        self._shared = keep(closing(Inbox(service, cluster, "reader", Broadcast)))
        if cluster.brokers.keeps_messages:
            self._shared.read_new_of(topics.windows)
        self._broadcasts = Broadcasts(self._receive_broadcasts)
        self._inbox = keep(closing(Inbox(service, cluster, "workers", _Work)))
        self._inbox.share(topics.work)
        self._answers, self._heartbeats = (
            keep(closing(Outbox(service, cluster, topics.partials, "aggregator"))) for _ in range(2)
        )
        self._heartbeat = self._announced = Heartbeat(secrets.token_hex(8), [])
        self._repeats = Throttle(min(session_seconds(service.config) / _HEARTBEATS_PER_TIMEOUT, 1))
        # From a thread, since a round may take far longer than the aggregator waits for one.
        keep(service.every(_WAITING_SECONDS, self._send_heartbeat))

    def turn(self) -> None:
        seconds = _WAITING_SECONDS if self._answers.pump() else 0.002
        for partition, message in self._inbox.receive(seconds):
            try:
                if answer := self._serve(partition, message):
                    self._answers.send(partition, answer)
            except BadMessage as fault:
                self._inbox.refuse(fault)
        self._broadcasts.listen(0)
        if (partitions := self._inbox.partitions) != self._heartbeat.partitions:
            log.info("serving partitions %s", partitions)
            self._service.metrics(Metric.ASSIGNED_PARTITIONS).set(len(partitions))
            self._heartbeat = Heartbeat(self._heartbeat.worker, partitions)

    def _serve(self, partition: int, message: _Work) -> Answer | None:
        match message:
            case Packets():
                self._shards.keep(partition, message)
            case Release():
                self._shards.release(partition, message)
            case Fetch():
                return self._shards.fetch(partition, message)
            case Round():
                return self._compute(partition, message)
            case Reminder():
                return Answer(message.id, partition)
        return None

    def _compute(self, partition: int, request: Round) -> Answer:
        if request.panes is None and not self._shards.has_shard(partition):
            return Answer(request.id, partition)
        shared = self._broadcasts.wait_for(request.id) if request.shared is None else request.shared
        if shared is None:
            # Its later rounds would each wait in vain too.
            if not self._broadcasts.has_passed(request.id):
                self._shards.drop_shard(partition)
            return Answer(request.id, partition)
        metrics, before = self._service.metrics, self._shards.entries_computed
        with metrics.timing("compute"):
            answer = self._shards.answer(partition, request, shared)
        metrics(Metric.ENTRIES_COMPUTED_TOTAL).inc(self._shards.entries_computed - before)
        return answer

    def _receive_broadcasts(self, seconds: float) -> list[Broadcast]:
        self._service.tick()
        return [broadcast for _, broadcast in self._shared.receive(seconds)]

    def _send_heartbeat(self) -> None:
        # The loop's own sending finds out what is wrong with Kafka.
        with suppress(KafkaException):
            heartbeat = self._heartbeat
            if self._heartbeats.pump() and (self._repeats.is_due() or heartbeat != self._announced):
                self._heartbeats.send(0, heartbeat)
                self._announced = heartbeat
