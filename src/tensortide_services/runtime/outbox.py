"""Sending internal messages of any size."""

from collections import defaultdict, deque
from collections.abc import Callable

import msgspec

from tensortide.sharding.codec import encode
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.kafka.topics import Topic
from tensortide_services.kafka.writer import Writer
from tensortide_services.protocol.chunks import split
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service


class Outbox:
    """What the brokers have no room for waits here. Nothing blocks but `drain`."""

    def __init__(self, service: Service, cluster: Cluster, topic: Topic, receiver: str) -> None:
        self._service, self._topic, self._receiver = service, topic, receiver
        self._credit = cluster.brokers.credit(service.config, topic, receiver)
        self._writer = Writer(
            service.config, service.tick, self._credit.note_delivery if self._credit else None
        )
        self._queues: dict[int, deque[bytes]] = defaultdict(deque)
        self._sent_bytes = service.metrics(Metric.SENT_BYTES_TOTAL)

    def send(self, partition: int, message: msgspec.Struct) -> None:
        self._queues[partition % self._topic.partitions] += split(encode(message))
        self.pump()

    def pump(self) -> bool:
        """Hand Kafka what there is room for. True if that was everything."""
        self._writer.poll()
        for partition, queue in list(self._queues.items()):
            while queue and (not self._credit or self._credit.spend(partition, len(queue[0]))):
                self._sent_bytes.inc(len(queue[0]))
                self._writer.write(self._topic.name, partition, queue.popleft())
            if not queue:
                del self._queues[partition]
        return not self._queues

    def drain(self, is_wanted: Callable[[], bool]) -> bool:
        """Wait until Kafka has everything. False if the rest was dropped as no longer wanted."""
        with self._service.expecting(f"the {self._receiver}"):
            while not self.pump():
                if not is_wanted():
                    self._queues.clear()
                    return False
                self._writer.poll(0.002)
                self._service.tick()
        with self._service.expecting("a Kafka broker"):
            self._writer.flush()
        return True

    def close(self) -> None:
        self._writer.close()
        if self._credit:
            self._credit.close()
