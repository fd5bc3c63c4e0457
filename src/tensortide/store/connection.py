"""A connection to one model's keys in Redis, whose errors say what to do and hold no secret."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib.resources import files
from typing import Any

from redis import Redis, exceptions
from redis.sentinel import MasterNotFoundError

from tensortide.config.connections import RedisConfig
from tensortide.errors import (
    DamagedModelError,
    RolledBackError,
    StoreError,
    StoreUnavailableError,
    SupersededError,
)
from tensortide.state.migrations import FORMAT
from tensortide.store.clients import client_maker

_PASSING_REFUSALS = ("BUSY", "MISCONF", "NOREPLICAS", "MASTERDOWN", "UNSTAGED")
_NO_PRIMARY = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
)
_SECONDS_BETWEEN_TRIES = 0.1


class Connection:
    """Waits up to `timeout` seconds for a reply."""

    def __init__(self, config: RedisConfig, name: str, timeout: float = 30) -> None:
        self._make_client = client_maker(config, timeout)
        self._config, self._timeout = config, timeout
        self._seconds_to_wait = config.seconds_to_wait
        self.name, self.address = name, config.address
        self.prefix = f"{{{name}}}:"
        self._keys = [f"{self.prefix}head"]
        if config.failover == "cluster":
            # While a slot moves, a script would find some of the model's keys on neither node.
            # Naming one that never exists makes the cluster put it off until the move is over.
            self._keys.append(f"{self.prefix}absent")
        self._scripts: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self._config, self.name, self._timeout)

    @cached_property
    def redis(self) -> Redis:
        """Or a RedisCluster, which connects when it is made. So use it inside `explained`."""
        return self._make_client()

    def run(self, script: str, *arguments: Any) -> Any:
        """Run lua/SCRIPT.lua, which Redis does atomically. Running one twice does no harm."""
        deadline = time.monotonic() + self._seconds_to_wait
        with self.explained():
            while True:
                try:
                    if script not in self._scripts:
                        self._scripts[script] = self.redis.register_script(_source(script))
                    return self._scripts[script](self._keys, arguments)
                except _NO_PRIMARY as error:
                    is_passing = isinstance(self._explain(error), StoreUnavailableError)
                    if not is_passing or time.monotonic() >= deadline:
                        raise
                time.sleep(_SECONDS_BETWEEN_TRIES)

    def info(self) -> dict[str, Any]:
        """INFO of the server that holds the model."""
        client: Any = self.redis
        if self._config.failover == "cluster":
            client = client.get_redis_connection(client.get_node_from_key(self.prefix))
        return client.info()

    def close(self) -> None:
        if "redis" in vars(self):
            self.redis.close()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn redis-py's errors into this package's."""
        try:
            yield
        except (exceptions.RedisError, exceptions.RedisClusterException) as error:
            raise self._explain(error) from None

    def missing_model(self) -> StoreError:
        return StoreError(f"Redis at {self.address} holds no model named {self.name!r} yet")

    def _explain(self, error: Exception) -> StoreError:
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
        if _is_refused_login(error):
            if isinstance(error, MasterNotFoundError):
                return StoreError(f"the Sentinels at {self.address} refused sentinel_password")
            return StoreError(f"{server} refused the login: check the user name and password")
        if isinstance(error, MasterNotFoundError):
            # Its text lists each Sentinel's settings.
            name = self._config.primary_name
            cause = "; a certificate was not trusted" if "CERTIFICATE" in text else ""
            return StoreUnavailableError(
                f"no Sentinel at {self.address} answers with a primary {name!r}{cause}"
            )
        if isinstance(error, exceptions.AskError):
            return StoreError(f"{server} is part of a cluster: start its URL with redis+cluster://")
        if "cluster mode is not enabled" in text.lower() or "cluster support disabled" in text:
            return StoreError(f"{server} is no cluster: start its URL with redis://")
        if isinstance(error, exceptions.OutOfMemoryError):
            return StoreUnavailableError(f"{server} is out of memory: raise its maxmemory")
        if isinstance(error, _NO_PRIMARY) or code in _PASSING_REFUSALS:
            return StoreUnavailableError(f"{server} is unavailable: {text}")
        return StoreError(f"{server} refused a command: {text}")


def _is_refused_login(error: Exception) -> bool:
    """The clients for Sentinel and Cluster wrap it."""
    if isinstance(error, MasterNotFoundError):
        return "AuthenticationError" in str(error)
    return any(isinstance(e, exceptions.AuthenticationError) for e in (error, error.__cause__))


@cache
def _source(script: str) -> str:
    """The script with the shared functions put after its first line, which holds its flags."""
    folder = files("tensortide.store") / "lua"
    flags, body = (folder / f"{script}.lua").read_text("utf-8").split("\n", 1)
    names = ("shared", "writes") if script in ("commit", "fold") else ("shared",)
    shared = "\n".join((folder / f"{name}.lua").read_text("utf-8") for name in names)
    return f"{flags}\nlocal FORMAT = {FORMAT}\n{shared}\n{body}"
