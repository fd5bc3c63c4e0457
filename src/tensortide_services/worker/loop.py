"""The worker's loop. Its consumer group decides which partitions of the work topic it serves."""

import logging
import secrets
from contextlib import ExitStack, closing

from tensortide.backends.interface import Backend
from tensortide_services.kafka.inbox import Inbox
from tensortide_services.kafka.outbox import Outbox
from tensortide_services.kafka.topics import Cluster
from tensortide_services.messages.chunks import BadMessage
from tensortide_services.messages.work import Answer, Lacking, Presence, Request, Shard
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.pace import Pace
from tensortide_services.runtime.service import Service
from tensortide_services.worker.computer import Computer

log = logging.getLogger(__name__)


def run_worker(service: Service, cluster: Cluster, resources: ExitStack, backend: Backend) -> None:
    inbox = resources.enter_context(closing(Inbox(service, cluster, "workers", Shard | Request)))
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
        self._computer = Computer(backend)
        self._last_answers: dict[int, Answer] = {}
        self._presence = Presence(secrets.token_hex(8), [])
        self._announcements = Pace(1.0)

    def turn(self) -> None:
        for lane, message in self._inbox.receive(0.1 if self._outbox.pump() else 0.002):
            try:
                if isinstance(message, Shard):
                    self._computer.keep(lane, message)
                else:
                    self._serve(lane, message)
            except BadMessage as fault:
                self._inbox.refuse(fault)
        self._announce()

    def _serve(self, lane: int, request: Request) -> None:
        last = self._last_answers.get(lane)
        if last is None or last.id != request.id:
            self._outbox.send(lane, self._compute(lane, request))
        elif not self._outbox.is_backed_up(lane):
            self._outbox.send(lane, last)

    def _compute(self, lane: int, request: Request) -> Answer | Lacking:
        before = self._computer.entries_computed
        with self._metrics.timing("compute"):
            answer = self._computer.answer(lane, request)
        self._metrics(Metric.ENTRIES_COMPUTED_TOTAL).inc(self._computer.entries_computed - before)
        if isinstance(answer, Answer):
            self._last_answers[lane] = answer
        return answer

    def _announce(self) -> None:
        partitions = self._inbox.partitions
        if has_changed := partitions != self._presence.partitions:
            log.info("serving partitions %s", partitions)
            self._metrics(Metric.ASSIGNED_PARTITIONS).set(len(partitions))
            self._presence.partitions = partitions
        if has_changed or self._announcements.is_due():
            self._computer.forget_unused()
            if partitions and not self._outbox.is_backed_up(partitions[0]):
                self._outbox.send(partitions[0], self._presence)
