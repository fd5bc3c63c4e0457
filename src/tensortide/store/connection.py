"""A connection to one model's keys in Redis, whose errors say what to do and hold no secret."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from tensortide.config.connections import RedisConfig
from tensortide.errors import (
    DamagedModelError,
    InputError,
    RolledBackError,
    StoreError,
    StoreUnavailableError,
    SupersededError,
)
from tensortide.state.migrations import FORMAT

_PASSING_REFUSALS = ("BUSY", "MISCONF", "NOREPLICAS", "MASTERDOWN")
_PASSING_ERRORS = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.MasterDownError,
    exceptions.ClusterDownError,
)


def _connect(config: RedisConfig, timeout: float) -> redis.Redis:
    """A client that connects on first use and never repeats a command by itself."""
    login = {"username": config.username, "password": config.password}
    try:
        client = redis.Redis.from_url(
            config.url,
            socket_connect_timeout=5,
            socket_timeout=timeout,
            retry=Retry(NoBackoff(), 0),
            **{key: value for key, value in login.items() if value is not None},
        )
        # An unknown option in the URL would otherwise only fail at the first command.
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, exceptions.RedisError):
        raise InputError("the Redis URL has an option that redis-py does not accept") from None
    return client


class Connection:
    """Waits up to `timeout` seconds for a reply."""

    def __init__(self, config: RedisConfig, name: str, timeout: float = 30) -> None:
        self.redis = _connect(config, timeout)
        self._arguments = config, name, timeout
        self.name, self.address = name, config.address
        self.prefix = f"{{{name}}}:"
        self._scripts: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, self._arguments

    def run(self, script: str, *arguments: Any) -> Any:
        """Run lua/SCRIPT.lua, which Redis does atomically."""
        if script not in self._scripts:
            self._scripts[script] = self.redis.register_script(_source(script))
        with self.explained():
            return self._scripts[script]([f"{self.prefix}head"], arguments)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn redis-py's errors into this package's."""
        try:
            yield
        except exceptions.RedisError as error:
            raise self._explain(error) from None

    def missing_model(self) -> StoreError:
        return StoreError(f"Redis at {self.address} holds no model named {self.name!r} yet")

    def _explain(self, error: exceptions.RedisError) -> StoreError:
        server = f"Redis at {self.address}"
        model = f"model {self.name!r} in {server}"
        # Redis appends the script's hash and line to an error raised in it.
        text = str(error).partition(" script: ")[0]
        code, _, detail = text.partition(" ")
        match code:
            case "SUPERSEDED":
                return SupersededError(f"another writer has taken over {model}")
            case "ROLLEDBACK":
                return RolledBackError(f"{model} is at version {detail}, not at our last commit")
            case "FORMAT":
                return StoreError(f"{model} has format {detail}; this release reads 1 to {FORMAT}")
            case "DAMAGED":
                return DamagedModelError(
                    f"{model} is damaged: {detail} is missing or incomplete. Set maxmemory-policy "
                    f"to noeviction and delete the keys {self.prefix}*; then run `tensortide "
                    "restore` with a back-up, or let the services start again from the events"
                )
        if isinstance(error, exceptions.AuthenticationError):
            return StoreError(f"{server} refused the login: check the user name and password")
        if isinstance(error, exceptions.OutOfMemoryError):
            return StoreUnavailableError(f"{server} is out of memory: raise its maxmemory")
        if isinstance(error, _PASSING_ERRORS) or code in (*_PASSING_REFUSALS, "UNSTAGED"):
            return StoreUnavailableError(f"{server} is unavailable: {text}")
        return StoreError(f"{server} refused a command: {text}")


@cache
def _source(script: str) -> str:
    """The script with the shared functions put after its first line, which holds its flags."""
    folder = files("tensortide.store") / "lua"
    flags, body = (folder / f"{script}.lua").read_text("utf-8").split("\n", 1)
    shared = (folder / "shared.lua").read_text("utf-8")
    return f"{flags}\nlocal FORMAT = {FORMAT}\n{shared}\n{body}"
