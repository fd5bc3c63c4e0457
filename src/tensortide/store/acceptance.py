"""Asking the aggregator to accept what alerts now. Only it writes the model."""

from typing import Any

from tensortide.store.connection import Connection

_KEY = "accept"


def request_acceptance(connection: Connection, position: int) -> None:
    """For the changes that had begun by the window at this calendar position."""
    with connection.explained():
        connection.redis.set(connection.prefix + _KEY, position, ex=86_400)


def requested_acceptance(connection: Connection) -> int | None:
    with connection.explained():
        value: Any = connection.redis.get(connection.prefix + _KEY)
    return None if value is None else int(value)
