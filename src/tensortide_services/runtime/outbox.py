"""Sending internal messages of any size, no faster than they are read."""

from collections import defaultdict, deque

import msgspec

from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.credit import Credit
from tensortide_services.kafka.topics import Topic
from tensortide_services.kafka.writer import Writer
from tensortide_services.protocol.chunks import split
from tensortide_services.protocol.codec import encode
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service

# Two senders to one partition stay inside what the test cluster keeps.
_UNREAD_BYTES = 2 * 2**20


class Outbox:
    """What the receiver has no room for waits here. Nothing blocks but `drain`."""

    def __init__(self, service: Service, topic: Topic, receiver: str) -> None:
        self._service, self._topic, self._receiver = service, topic, receiver
        self._credit = Credit(new_consumer(service.config, receiver), topic.name, _UNREAD_BYTES)
        self._writer = Writer(service.config, service.tick, self._credit.note_delivery)
        self._queues: dict[int, deque[bytes]] = defaultdict(deque)
        self._sent_bytes = service.metrics(Metric.SENT_BYTES_TOTAL)

    def send(self, partition: int, message: msgspec.Struct) -> None:
        self._queues[partition % self._topic.partitions] += split(encode(message))
        self.pump()

    def is_backed_up(self, partition: int) -> bool:
        return partition % self._topic.partitions in self._queues

    def pump(self) -> bool:
        """Hand Kafka what there is room for. True if that was everything."""
        self._writer.poll()
        for partition, queue in list(self._queues.items()):
            while queue and self._credit.spend(partition, len(queue[0])):
                self._sent_bytes.inc(len(queue[0]))
                self._writer.write(self._topic.name, partition, queue.popleft())
            if not queue:
                del self._queues[partition]
        return not self._queues

    def drain(self) -> None:
        """Wait until Kafka has everything."""
        with self._service.expecting(f"the {self._receiver}"):
            while not self.pump():
                self._writer.poll(0.002)
                self._service.tick()
        with self._service.expecting("a Kafka broker"):
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()
        self._credit.close()
