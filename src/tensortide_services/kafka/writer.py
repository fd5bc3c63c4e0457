"""A producer that knows whether everything it was given has arrived."""

from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from tensortide.config.root import Config
from tensortide_services.kafka.clients import new_producer

_POLL_SECONDS = 0.05


class Writer:
    """Calls `while_waiting` whenever it blocks, which may raise to give up.

    Once Kafka has refused a message for good, every call raises a KafkaException.
    """

    def __init__(
        self,
        config: Config,
        while_waiting: Callable[[], None],
        on_delivery: Callable[[Message], None] | None = None,
        linger_ms: int = 0,
    ) -> None:
        self._while_waiting, self._on_delivery = while_waiting, on_delivery
        self._failure: KafkaError | None = None
        reports = {"on_delivery": self._report, "delivery.report.only.error": not on_delivery}
        self._producer = new_producer(config, {"linger.ms": linger_ms, **reports})

    def write(self, topic: str, partition: int, value: bytes | None, **extras: Any) -> None:
        while True:
            try:
                return self._producer.produce(topic, value, partition=partition, **extras)
            except BufferError:
                self.poll(_POLL_SECONDS)
                self._while_waiting()

    def poll(self, seconds: float = 0) -> None:
        self._producer.poll(seconds)
        if self._failure:
            raise KafkaException(self._failure)

    def flush(self) -> None:
        while self._producer.flush(_POLL_SECONDS):
            self._while_waiting()
        self.poll()

    def close(self) -> None:
        """Drop what has not been delivered."""
        self._producer.purge()
        self._producer.flush(0)
        # The producer refers back to this object, and would keep its threads until a collection.
        del self._producer

    def _report(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._failure = self._failure or error
        elif self._on_delivery:
            self._on_delivery(message)
