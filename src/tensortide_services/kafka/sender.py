"""Sending events to a model's topic."""

import time
from typing import Self

from confluent_kafka import KafkaException

from tensortide.config.root import Config
from tensortide.errors import TensortideError
from tensortide_services.kafka.clients import client_settings, new_admin, new_consumer
from tensortide_services.kafka.credit import Credit
from tensortide_services.kafka.topics import ensure_topics
from tensortide_services.kafka.writer import Writer

_TEST_CLUSTER_BYTES = 4 * 2**20
_PATIENCE_SECONDS = 300


class EventSender:
    """Deals messages out to the partitions in turn. Leaving the `with` block waits for delivery.

    The test cluster drops what does not fit in a partition, so there it waits for the partitioner.
    """

    def __init__(self, config: Config) -> None:
        self._servers = client_settings(config)["bootstrap.servers"]
        try:
            cluster = ensure_topics(new_admin(config), config)
        except KafkaException as error:
            raise self._explain(error) from None
        self._topic = cluster.topics.events
        self._credit = on_delivery = None
        if cluster.is_for_tests:
            observer = new_consumer(config, "partitioner")
            self._credit = Credit(observer, self._topic.name, _TEST_CLUSTER_BYTES)
            on_delivery = self._credit.note_delivery
        self._writer = Writer(config, self._check_progress, on_delivery, linger_ms=5)
        self._sent = 0
        self._stuck_at, self._stuck_since = -1, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self._writer.flush()
        except KafkaException as error:
            raise self._explain(error) from None
        finally:
            self._writer.close()
            if self._credit:
                self._credit.close()

    def send(self, payload: bytes) -> None:
        partition = self._sent % self._topic.partitions
        try:
            while self._credit and not self._credit.spend(partition, len(payload)):
                self._writer.poll(0.005)
                self._check_progress()
            self._writer.write(self._topic.name, partition, payload)
        except KafkaException as error:
            raise self._explain(error) from None
        self._sent += 1

    def _check_progress(self) -> None:
        if self._stuck_at != self._sent:
            self._stuck_at, self._stuck_since = self._sent, time.monotonic()
        elif time.monotonic() - self._stuck_since > _PATIENCE_SECONDS:
            hint = " (the test cluster needs a running partitioner)" if self._credit else ""
            raise TensortideError(
                f"Kafka at {self._servers} has taken nothing for {_PATIENCE_SECONDS} s{hint}; "
                f"at most {self._sent:,} messages arrived"
            )

    def _explain(self, error: KafkaException) -> TensortideError:
        return TensortideError(f"Kafka at {self._servers}: {error.args[0].str()}")
