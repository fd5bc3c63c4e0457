"""Kafka clients with the user's [kafka] table between our defaults and what we depend on."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from tensortide.config.root import Config
from tensortide.errors import InputError
from tensortide_services.kafka.client_log import ClientLogFilter
from tensortide_services.kafka.msk_iam import with_iam_login

_Client = TypeVar("_Client")

REQUEST_SECONDS = 2.0
"""How long a question to a broker may hold up a loop."""

_log = logging.getLogger("tensortide.kafka")
_log.addFilter(ClientLogFilter())

_SESSION_MS = 6000
_DEFAULTS = {
    "bootstrap.servers": "localhost:9092",
    "reconnect.backoff.max.ms": 1000,
    "socket.nagle.disable": True,
}


def client_settings(config: Config) -> dict[str, Any]:
    """Where the cluster is and how to log in, for any kind of client."""
    return {
        **_DEFAULTS,
        "client.id": f"tensortide-{config.name}",
        **config.kafka,
        # Or asking about a deleted topic would bring it back, with the broker's defaults.
        "allow.auto.create.topics": False,
        "logger": _log,
    }


def session_seconds(config: Config) -> float:
    """After how long a silent member of a group counts as lost."""
    return int(config.kafka.get("session.timeout.ms", _SESSION_MS)) / 1000


def new_admin(config: Config) -> AdminClient:
    return _create(AdminClient, client_settings(config))


def new_producer(config: Config, needed: dict[str, Any]) -> Producer:
    """Keeps order, writes nothing twice, and retries for as long as a broker is away."""
    ours = {"enable.idempotence": True, "message.timeout.ms": 0, **needed}
    # With five large messages under way and room for another request, librdkafka's thread spins.
    return _create(Producer, {"max.in.flight": 4} | client_settings(config) | ours)


def new_consumer(config: Config, group: str, needed: dict[str, Any] | None = None) -> Consumer:
    """A consumer that commits only when it is told to."""
    defaults: dict[str, Any] = {"fetch.queue.backoff.ms": 10, "fetch.error.backoff.ms": 100}
    # Under the newer group protocol, the broker decides these.
    if config.kafka.get("group.protocol") != "consumer":
        defaults |= {"session.timeout.ms": _SESSION_MS, "heartbeat.interval.ms": 1000}
    ours = {"group.id": f"{config.name}.{group}", "enable.auto.commit": False, **(needed or {})}
    return _create(Consumer, defaults | client_settings(config) | ours)


def _create(kind: Callable[[dict[str, Any]], _Client], settings: dict[str, Any]) -> _Client:
    try:
        return kind(with_iam_login(settings))
    except KafkaException as error:
        raise InputError(f"[kafka]: {error.args[0].str()}") from None
