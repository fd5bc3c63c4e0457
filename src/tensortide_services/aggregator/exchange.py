"""The aggregator's end of Kafka: reports come in while rounds go to the workers and back."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing

import msgspec
import numpy as np

from tensortide_services.aggregator.worker_registry import WorkerRegistry
from tensortide_services.kafka.clients import session_seconds
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.protocol.reports import LogChanged, Reports, SkipGap
from tensortide_services.protocol.work import (
    Answer,
    Broadcast,
    Fetch,
    Heartbeat,
    Reminder,
    Round,
)
from tensortide_services.runtime.inbox import Inbox
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.outbox import Outbox
from tensortide_services.runtime.service import Restart, Service
from tensortide_services.runtime.throttle import Throttle

FromPartitioner = Reports | LogChanged | SkipGap
_REMINDER_SECONDS = 2.0
_WORTH_BROADCASTING = 2**17


class Exchange:
    def __init__(self, service: Service, cluster: Cluster, resources: ExitStack) -> None:
        keep, topics = resources.enter_context, cluster.topics
        self._service, self._can_broadcast = service, cluster.brokers.keeps_messages
        kinds = FromPartitioner | Answer | Heartbeat
        self._inbox = keep(closing(Inbox(service, cluster, "aggregator", kinds)))
        self._inbox.read_new_of(topics.partials)
        self._outbox = keep(closing(Outbox(service, cluster, topics.work, "workers")))
        self._broadcasts = keep(closing(Outbox(service, cluster, topics.windows, "reader")))
        self.registry = WorkerRegistry(session_seconds(service.config))
        self.on_message: Callable[[FromPartitioner], None] = lambda _: None
        self._listened = time.monotonic()
        service.metrics(Metric.WORKERS).set_function(lambda: len(self.registry.workers))

    def listen(self, seconds: float) -> list[Answer]:
        self._service.tick()
        self._broadcasts.pump()
        messages = self._inbox.receive(seconds if self._outbox.pump() else min(seconds, 0.002))
        self.registry.advance(time.monotonic() - self._listened)
        self._listened, answers = time.monotonic(), []
        for _, message in messages:
            if isinstance(message, Heartbeat):
                self.registry.note(message)
            elif isinstance(message, Answer):
                answers.append(message)
            else:
                self.on_message(message)
        return answers

    def send(self, partition: int, message: msgspec.Struct) -> None:
        self._outbox.send(partition, message)

    def share(self, request_id: str, shared: np.ndarray, workers: int) -> np.ndarray | None:
        """Send it once for all if that is cheaper. Otherwise returns it, for each request."""
        if not self._can_broadcast or (workers - 1) * len(shared) < _WORTH_BROADCASTING:
            return shared
        self._broadcasts.send(0, Broadcast(request_id, shared))
        return None

    def ask(
        self, workers: dict[int, str], request_id: str, requests: Mapping[int, Round | Fetch]
    ) -> dict[int, list[np.ndarray]]:
        """Each partition's answer. What a lost worker held is gone, so then the session ends."""
        waiting, answers, reminders = set(requests), {}, Throttle(_REMINDER_SECONDS)
        reminders.postpone()
        with self._service.metrics.timing("round"), self._service.expecting("the workers"):
            for partition, request in requests.items():
                self.send(partition, request)
            while waiting:
                for answer in self.listen(0.1):
                    if answer.id != request_id or answer.partition not in waiting:
                        continue
                    if answer.parts is None:
                        raise Restart("a worker lacks its part of the window")
                    answers[answer.partition] = answer.parts
                    waiting.remove(answer.partition)
                if waiting and not self.registry.still_hold(workers):
                    raise Restart("the workers have changed in mid-window")
                for partition in waiting if reminders.is_due() else ():
                    self.send(partition, Reminder(request_id))
        return answers
