"""The aggregator's end of Kafka: manifests come in while rounds go to the workers and back."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from tensortide_services.aggregator.worker_registry import WorkerRegistry
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.protocol.manifest import Manifest
from tensortide_services.protocol.work import CacheMiss, Heartbeat, PassRequest, PassResult, Shard
from tensortide_services.runtime.inbox import Inbox
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.outbox import Outbox
from tensortide_services.runtime.service import Service

_FIRST_TIMEOUT, _LONGEST_TIMEOUT = 1.0, 16.0


@dataclass
class _PendingRequest:
    partition: int
    request: PassRequest
    holder: str | None
    since: float
    timeout: float = _FIRST_TIMEOUT
    has_sent_shard: bool = False


class Exchange:
    def __init__(self, service: Service, cluster: Cluster, resources: ExitStack) -> None:
        self._service, topics = service, cluster.topics
        inbox = Inbox(service, cluster, "aggregator", Manifest | PassResult | CacheMiss | Heartbeat)
        self._inbox = resources.enter_context(closing(inbox))
        self._outbox = resources.enter_context(closing(Outbox(service, topics.work, "workers")))
        self._inbox.read_all_of(topics.windows, topics.partials)
        self._registry = WorkerRegistry()
        self._manifests: deque[tuple[float, Manifest]] = deque()
        self.partitions: list[int] = []
        self.is_idle = False
        service.metrics(Metric.WORKERS).set_function(lambda: len(self.partitions))

    def next_manifest(self, seconds: float) -> Manifest | None:
        self._listen(0 if self._manifests else seconds)
        self.is_idle = not self._manifests
        if self.is_idle:
            return None
        arrived, manifest = self._manifests.popleft()
        self._service.metrics(Metric.STAGE_SECONDS, "queue").observe(time.monotonic() - arrived)
        return manifest

    def _listen(self, seconds: float) -> list[PassResult | CacheMiss]:
        self._service.tick()
        replies = []
        for _, message in self._inbox.receive(seconds if self._outbox.pump() else 0.002):
            if isinstance(message, Manifest):
                self._manifests.append((time.monotonic(), message))
            elif isinstance(message, Heartbeat):
                self._registry.note(message)
            else:
                replies.append(message)
        self.partitions = self._registry.partitions()
        return replies

    def live_partitions(self) -> list[int]:
        with self._service.expecting("the workers"):
            while not self.partitions:
                self._listen(0.1)
        return self.partitions

    def send_shard(self, partition: int, shard: Shard) -> None:
        self._outbox.send(partition, shard)

    def ask(
        self, requests: dict[int, PassRequest], shard_of: Callable[[int], Shard]
    ) -> list[PassResult]:
        """Send each partition its request, repeatedly if need be. Answers are in their order."""
        waiting, answers = {}, {}
        with self._service.metrics.timing("round"), self._service.expecting("the workers"):
            for partition, request in requests.items():
                self._outbox.send(partition, request)
                holder = self._registry.holder(partition)
                waiting[request.id] = _PendingRequest(partition, request, holder, time.monotonic())
            while waiting:
                for reply in self._listen(0.1):
                    if (pending := waiting.get(reply.id)) is None:
                        continue
                    if isinstance(reply, PassResult):
                        answers[reply.id] = reply
                        del waiting[reply.id]
                    elif not pending.has_sent_shard:
                        pending.has_sent_shard = True
                        self.send_shard(pending.partition, shard_of(pending.partition))
                        self._outbox.send(pending.partition, pending.request)
                for pending in waiting.values():
                    self._repeat_if_due(pending)
        return [answers[request.id] for request in requests.values()]

    def _repeat_if_due(self, pending: _PendingRequest) -> None:
        now, holder = time.monotonic(), self._registry.holder(pending.partition)
        if self._outbox.is_backed_up(pending.partition):
            pending.since = now
        elif holder != pending.holder or now > pending.since + pending.timeout:
            longer = min(2 * pending.timeout, _LONGEST_TIMEOUT)
            pending.timeout = longer if holder == pending.holder else _FIRST_TIMEOUT
            pending.holder, pending.since, pending.has_sent_shard = holder, now, False
            self._outbox.send(pending.partition, pending.request)
            self._service.metrics(Metric.RESENT_REQUESTS_TOTAL).inc()
