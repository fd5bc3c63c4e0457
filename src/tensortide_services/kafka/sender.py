"""Sending events to a model's topic."""

import time
from typing import Any, Self

from confluent_kafka import KafkaException

from tensortide.config.root import Config
from tensortide.errors import InputError, TensortideError
from tensortide_services.kafka.clients import client_settings, new_admin
from tensortide_services.kafka.cluster import ensure_topics

_TIMEOUT_SECONDS = 300


class EventSender:
    """Deals messages out to the partitions in turn. Leaving the `with` block waits for delivery."""

    def __init__(self, config: Config, topic: str | None = None) -> None:
        self._servers = client_settings(config)["bootstrap.servers"]
        choices = config.source_topics
        if topic not in choices and (topic or len(choices) > 1):
            raise InputError(f"--topic has to name one of the model's: {', '.join(choices)}")
        try:
            cluster = ensure_topics(new_admin(config), config)
        except KafkaException as error:
            raise self.explain(error) from None
        self.topic = cluster.sources[choices.index(topic or choices[0])]
        self._writer = cluster.brokers.event_writer(config, self._check_progress)
        self._hint = cluster.brokers.stall_hint
        self._sent = 0
        self._stuck_at, self._stuck_since = -1, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self.flush()
        finally:
            self._writer.close()

    def send(self, payload: bytes, partition: int | None = None, headers: Any = None) -> None:
        partition = self._sent % self.topic.partitions if partition is None else partition
        try:
            self._writer.write(self.topic.name, partition, payload, headers=headers)
        except KafkaException as error:
            raise self.explain(error) from None
        self._sent += 1

    def flush(self) -> None:
        try:
            self._writer.flush()
        except KafkaException as error:
            raise self.explain(error) from None

    def _check_progress(self) -> None:
        if self._stuck_at != self._sent:
            self._stuck_at, self._stuck_since = self._sent, time.monotonic()
        elif time.monotonic() - self._stuck_since > _TIMEOUT_SECONDS:
            raise TensortideError(
                f"Kafka at {self._servers} has taken nothing for {_TIMEOUT_SECONDS} s{self._hint}"
            )

    def explain(self, error: KafkaException) -> TensortideError:
        return TensortideError(f"Kafka at {self._servers}: {error.args[0].str()}")
