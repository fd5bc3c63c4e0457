"""redis-py's client for a single server, for the primary that Sentinels name, or for a cluster."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from redis import ConnectionPool, Redis, RedisError, Sentinel, SSLConnection
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, RedisCluster
from redis.connection import parse_url
from redis.retry import Retry

from tensortide.config.connections import RedisConfig
from tensortide.errors import InputError

_CONNECT_SECONDS = 5
_SENTINEL_SECONDS = 2


def client_maker(config: RedisConfig, timeout: float) -> Callable[[], Any]:
    """Checks the URL now. The client, which never repeats a command, is made on first use."""
    try:
        options = {
            "socket_connect_timeout": _CONNECT_SECONDS,
            "socket_timeout": timeout,
            "retry": Retry(NoBackoff(), 0),
            **_given(username=config.username, password=config.password),
            **parse_url(_single_server_url(config)),
        }
        options.pop("failover_wait", None)
        sentinel_login = _given(
            username=options.pop("sentinel_username", config.sentinel_username),
            password=options.pop("sentinel_password", config.sentinel_password),
        )
        # An unknown option in the URL would otherwise only fail at the first command.
        pool = ConnectionPool(**options)
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, RedisError):
        raise InputError("the Redis URL has an option that redis-py does not accept") from None
    if not config.failover:
        return partial(Redis.from_pool, pool)

    del options["host"], options["port"]
    if options.pop("connection_class", None) is SSLConnection:
        options["ssl"] = True
    if config.failover == "sentinel":
        tls = {key: value for key, value in options.items() if key.startswith("ssl")}
        waits = dict.fromkeys(("socket_connect_timeout", "socket_timeout"), _SENTINEL_SECONDS)
        asking = tls | waits | sentinel_login | {"retry": options["retry"]}
        sentinels = Sentinel(config.hosts, sentinel_kwargs=asking)
        return partial(sentinels.master_for, config.primary_name, **options)
    return lambda: RedisCluster(
        startup_nodes=[ClusterNode(*host) for host in config.hosts],
        # The names that were given may outlive the addresses that the nodes report.
        dynamic_startup_nodes=False,
        require_full_coverage=False,
        **options,
    )


def _single_server_url(config: RedisConfig) -> str:
    if not config.failover:
        return config.url
    parts = urlsplit(config.url)
    login, at, _ = parts.netloc.rpartition("@")
    database = "".join(parts.path.split("/")[2:])
    scheme = parts.scheme.partition("+")[0]
    return urlunsplit((scheme, f"{login}{at}host:1", database, parts.query, ""))


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
