"""The aggregator's end of Kafka: manifests come in while rounds go to the workers and back."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from tensortide_services.aggregator.roster import Roster
from tensortide_services.kafka.inbox import Inbox
from tensortide_services.kafka.outbox import Outbox
from tensortide_services.kafka.topics import Cluster
from tensortide_services.messages.manifest import Manifest
from tensortide_services.messages.work import Answer, Lacking, Presence, Request, Shard
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service

_FIRST_PATIENCE, _LONGEST_PATIENCE = 1.0, 16.0


@dataclass
class _Asked:
    lane: int
    request: Request
    holder: str | None
    since: float
    patience: float = _FIRST_PATIENCE
    has_shipped: bool = False


class Exchange:
    def __init__(self, service: Service, cluster: Cluster, resources: ExitStack) -> None:
        self._service, topics = service, cluster.topics
        inbox = Inbox(service, cluster, "aggregator", Manifest | Answer | Lacking | Presence)
        self._inbox = resources.enter_context(closing(inbox))
        self._outbox = resources.enter_context(closing(Outbox(service, topics.work, "workers")))
        self._inbox.read_all_of(topics.windows, topics.partials)
        self._roster = Roster()
        self._manifests: deque[tuple[float, Manifest]] = deque()
        self.lanes: list[int] = []
        self.is_idle = False
        service.metrics(Metric.WORKERS).set_function(lambda: len(self.lanes))

    def next_manifest(self, seconds: float) -> Manifest | None:
        self._listen(0 if self._manifests else seconds)
        self.is_idle = not self._manifests
        if self.is_idle:
            return None
        arrived, manifest = self._manifests.popleft()
        self._service.metrics(Metric.STAGE_SECONDS, "queue").observe(time.monotonic() - arrived)
        return manifest

    def _listen(self, seconds: float) -> list[Answer | Lacking]:
        self._service.tick()
        replies = []
        for _, message in self._inbox.receive(seconds if self._outbox.pump() else 0.002):
            if isinstance(message, Manifest):
                self._manifests.append((time.monotonic(), message))
            elif isinstance(message, Presence):
                self._roster.note(message)
            else:
                replies.append(message)
        self.lanes = self._roster.lanes()
        return replies

    def live_lanes(self) -> list[int]:
        with self._service.expecting("the workers"):
            while not self.lanes:
                self._listen(0.1)
        return self.lanes

    def ship(self, lane: int, shard: Shard) -> None:
        self._outbox.send(lane, shard)

    def ask(self, requests: dict[int, Request], shard_of: Callable[[int], Shard]) -> list[Answer]:
        """Send each lane its request, again and again if need be. Answers are in their order."""
        waiting, answers = {}, {}
        with self._service.metrics.timing("round"), self._service.expecting("the workers"):
            for lane, request in requests.items():
                self._outbox.send(lane, request)
                holder = self._roster.holder(lane)
                waiting[request.id] = _Asked(lane, request, holder, time.monotonic())
            while waiting:
                for reply in self._listen(0.1):
                    if (asked := waiting.get(reply.id)) is None:
                        continue
                    if isinstance(reply, Answer):
                        answers[reply.id] = reply
                        del waiting[reply.id]
                    elif not asked.has_shipped:
                        asked.has_shipped = True
                        self.ship(asked.lane, shard_of(asked.lane))
                        self._outbox.send(asked.lane, asked.request)
                for asked in waiting.values():
                    self._repeat_if_due(asked)
        return [answers[request.id] for request in requests.values()]

    def _repeat_if_due(self, asked: _Asked) -> None:
        now, holder = time.monotonic(), self._roster.holder(asked.lane)
        if self._outbox.is_backed_up(asked.lane):
            asked.since = now
        elif holder != asked.holder or now > asked.since + asked.patience:
            longer = min(2 * asked.patience, _LONGEST_PATIENCE)
            asked.patience = longer if holder == asked.holder else _FIRST_PATIENCE
            asked.holder, asked.since, asked.has_shipped = holder, now, False
            self._outbox.send(asked.lane, asked.request)
            self._service.metrics(Metric.RESENT_REQUESTS_TOTAL).inc()
