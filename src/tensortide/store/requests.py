"""Asking a model's writer, through Redis, to change the model between two windows."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from tensortide.errors import InputError, StoreError
from tensortide.store.connection import Connection

_SECONDS_KEPT = 120
_POLL_SECONDS = 0.05


class EraseRequest(msgspec.Struct, tag="erase"):
    mode: str
    ids: list[str]


class ResizeRequest(msgspec.Struct, tag="resize"):
    rank: int


class AcceptRequest(msgspec.Struct, tag="accept"):
    position: int
    """Of the newest window when it was asked."""


Request = EraseRequest | ResizeRequest | AcceptRequest


class Outcome(msgspec.Struct):
    """It stays in Redis for a while, so it names no id."""

    error: str | None = None
    found: list[bool] = []
    """For each id to erase, whether the model had it."""
    is_unlogged: bool = False
    """Whether Kafka could not be told of the erasure."""


def ask(connection: Connection, request: Request, meanwhile: Callable[[], None]) -> Outcome:
    """Wait until the change is committed, calling `meanwhile` now and then."""
    token, encoded = f"{time.time_ns():020}-{secrets.token_hex(4)}", msgspec.json.encode(request)
    reply = 0
    try:
        while True:
            reply = connection.run("ask", token, _SECONDS_KEPT, b"" if reply else encoded)
            if isinstance(reply, bytes):
                break
            meanwhile()
            time.sleep(_POLL_SECONDS)
    except BaseException:
        with suppress(StoreError), connection.explained():
            connection.redis.hdel(f"{connection.prefix}requests", token)
        raise
    outcome = msgspec.json.decode(reply, type=Outcome)
    if outcome.error:
        raise InputError(outcome.error)
    return outcome


def pending(connection: Connection) -> dict[bytes, Request]:
    """By token, oldest first. Each stays until it is answered, so it may be carried out twice."""
    with connection.explained():
        stored: Any = connection.redis.hgetall(f"{connection.prefix}requests")
    return {token: msgspec.json.decode(stored[token], type=Request) for token in sorted(stored)}


def answer(connection: Connection, token: bytes, outcome: Outcome) -> None:
    connection.run("answer", token, _SECONDS_KEPT, msgspec.json.encode(outcome))
