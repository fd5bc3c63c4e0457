"""Receiving internal messages, and telling their senders how far they have been read."""

import logging
from collections import defaultdict
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tensortide.errors import BadMessage
from tensortide.sharding.codec import decode
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.kafka.offsets import held_offsets
from tensortide_services.kafka.topics import Topic
from tensortide_services.protocol.chunks import Reassembler
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service
from tensortide_services.runtime.throttle import Throttle

log = logging.getLogger(__name__)

_FETCH_BYTES = 2**23
_ACKNOWLEDGE_BYTES = 2**18
# Under flow control they are repeated, since a lost one would leave the sender waiting.
_ACKNOWLEDGE_SECONDS = 1.0


class Inbox:
    """Yields messages of the union `kinds`. They may be old or repeated, and some may be lost."""

    def __init__(self, service: Service, cluster: Cluster, group: str, kinds: Any) -> None:
        self._service, self._kinds = service, kinds
        self._is_flow_controlled = cluster.brokers.needs_credit
        wait = service.config.kafka.get("fetch.wait.max.ms", cluster.brokers.fetch_wait_ms)
        needed = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": wait}
        needed["max.partition.fetch.bytes"] = _FETCH_BYTES
        self._consumer = new_consumer(service.config, group, needed)
        self._reassemblers: dict[tuple[str, int], Reassembler] = defaultdict(Reassembler)
        self._positions: dict[tuple[str, int], int] = {}
        self._unacknowledged, self._reminders = 0, Throttle(_ACKNOWLEDGE_SECONDS)
        self._received_bytes = service.metrics(Metric.RECEIVED_BYTES_TOTAL)

    def read_new_of(self, topic: Topic) -> None:
        """Read all that is sent from now on."""
        held = held_offsets(self._service.admin, topic.name, topic.partitions)
        self._positions = {(topic.name, n): offsets.stop for n, offsets in enumerate(held)}
        self._consumer.assign([TopicPartition(*place, at) for place, at in self._positions.items()])

    def share(self, topic: Topic) -> None:
        """Read the partitions that the consumer group gives this member."""
        self._consumer.subscribe([topic.name], on_revoke=self._forget)

    @property
    def partitions(self) -> list[int]:
        return sorted(place.partition for place in self._consumer.assignment())

    def receive(self, seconds: float) -> list[tuple[int, Any]]:
        """The messages that have arrived, with their partitions. Waits only if there are none."""
        first = self._consumer.poll(seconds)
        messages = []
        for record in [] if first is None else [first, *self._consumer.consume(64, 0)]:
            if error := record.error():
                # After a long solve the consumer rejoins by itself, and the answer still counts.
                if error.code() != KafkaError._MAX_POLL_EXCEEDED:
                    raise KafkaException(error)
                continue
            _, partition = place = record.topic() or "", record.partition() or 0
            self._positions[place] = (record.offset() or 0) + 1
            self._unacknowledged += len(record)
            self._received_bytes.inc(len(record))
            try:
                if data := self._reassemblers[place].add(record.value() or b""):
                    messages.append((partition, decode(data, self._kinds, copy=False)))
            except BadMessage as fault:
                self.refuse(fault)
        self._acknowledge()
        return messages

    def refuse(self, fault: BadMessage) -> None:
        self._service.metrics(Metric.BAD_MESSAGES_TOTAL).inc()
        log.error("refused an internal message: %s", fault)

    def close(self) -> None:
        self._consumer.close()
        del self._consumer

    def _acknowledge(self) -> None:
        is_awaited = self._is_flow_controlled and self._unacknowledged >= _ACKNOWLEDGE_BYTES
        is_worth_it = self._is_flow_controlled or self._unacknowledged
        is_due = is_awaited or (is_worth_it and self._reminders.is_due())
        if is_due and self._positions:
            offsets = [TopicPartition(*place, offset) for place, offset in self._positions.items()]
            self._consumer.commit(offsets=offsets, asynchronous=True)
            self._unacknowledged = 0

    def _forget(self, _: Consumer, revoked: list[TopicPartition]) -> None:
        for place in revoked:
            self._positions.pop((place.topic, place.partition), None)
            self._reassemblers.pop((place.topic, place.partition), None)
