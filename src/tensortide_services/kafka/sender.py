"""Sending events to a model's topic."""

import time
from typing import Self

from confluent_kafka import KafkaException

from tensortide.config.root import Config
from tensortide.errors import TensortideError
from tensortide.ingest.files.messages import as_messages
from tensortide.ingest.files.options import Advance
from tensortide.ingest.files.reading import FileEvents
from tensortide_services.kafka.clients import client_settings, new_admin
from tensortide_services.kafka.cluster import ensure_topics

_TIMEOUT_SECONDS = 300


def send_events(
    config: Config, found: FileEvents, arrow: bool = False, advance: Advance = lambda _: None
) -> None:
    """Returns once Kafka has them all."""
    with EventSender(config) as sender:
        for payloads, events in as_messages(config, found, arrow):
            for payload in payloads:
                sender.send(payload)
            advance(events)


class EventSender:
    """Deals messages out to the partitions in turn. Leaving the `with` block waits for delivery."""

    def __init__(self, config: Config) -> None:
        self._servers = client_settings(config)["bootstrap.servers"]
        try:
            cluster = ensure_topics(new_admin(config), config)
        except KafkaException as error:
            raise self._explain(error) from None
        self._topic = cluster.topics.events
        self._writer = cluster.brokers.event_writer(config, self._check_progress)
        self._hint = cluster.brokers.stall_hint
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

    def send(self, payload: bytes) -> None:
        partition = self._sent % self._topic.partitions
        try:
            self._writer.write(self._topic.name, partition, payload)
        except KafkaException as error:
            raise self._explain(error) from None
        self._sent += 1

    def _check_progress(self) -> None:
        if self._stuck_at != self._sent:
            self._stuck_at, self._stuck_since = self._sent, time.monotonic()
        elif time.monotonic() - self._stuck_since > _TIMEOUT_SECONDS:
            raise TensortideError(
                f"Kafka at {self._servers} has taken nothing for {_TIMEOUT_SECONDS} s{self._hint}; "
                f"at most {self._sent:,} messages arrived"
            )

    def _explain(self, error: KafkaException) -> TensortideError:
        return TensortideError(f"Kafka at {self._servers}: {error.args[0].str()}")
