"""Whether Redis can be reached, will keep a model, and holds one that fits the configuration."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from msgspec.structs import replace
from redis.exceptions import NoPermissionError

from tensortide.config.root import Config
from tensortide.errors import TensortideError
from tensortide.state.schema.events import COUNTS
from tensortide.store.redis_store import RedisStore
from tensortide_services.check.finding import Finding
from tensortide_services.check.pipeline import check_pipeline
from tensortide_services.protocol.checkpoint import can_continue

_OLDEST_MAJOR = 7
_NEARLY_FULL = 0.8


def check_redis(config: Config) -> Iterator[Finding]:
    try:
        with closing(RedisStore(replace(config.redis, failover_wait=0), config.name)) as store:
            yield from _check_server(store, config.redis.failover)
            if head := store.head():
                can_continue(config, head)
                events = COUNTS.get(head).events
                yield Finding("ok", "Model", f"version {head.version}, of {events:,} events")
            else:
                yield Finding("ok", "Model", f"none named {config.name!r} yet")
            yield from check_pipeline(store.connection, head)
    except TensortideError as error:
        yield Finding("error", "Redis", str(error))


def _check_server(store: RedisStore, failover: str) -> list[Finding]:
    connection = store.connection
    with connection.explained():
        try:
            # Hosted servers refuse CONFIG GET, but answer INFO.
            info = connection.info()
        except NoPermissionError:
            text = "this user may not run INFO, so eviction and persistence were not checked"
            return [Finding("warning", "Redis", text)]
    return [*judge_server(info, connection.address), *judge_failover(info, failover)]


def judge_failover(info: Mapping[str, Any], failover: str) -> Iterator[Finding]:
    """`failover` is what the URL asks for."""
    if info.get("redis_mode", info.get("server_mode")) == "sentinel":
        yield Finding("error", "Failover", "this is a Sentinel: start with redis+sentinel://")
    elif info.get("cluster_enabled") and failover != "cluster":
        text = "this server is part of a cluster: to follow it, start with redis+cluster://"
        yield Finding("warning", "Failover", text)
    elif failover and (replicas := info.get("connected_slaves")):
        yield Finding("ok", "Failover", f"by {failover.title()}, replicas: {replicas}")
    elif failover:
        yield Finding("warning", "Failover", "the model's primary has no replica to take over")


def judge_server(info: Mapping[str, Any], address: str) -> Iterator[Finding]:
    """`info` is the server's answer to INFO."""
    server = f"version {info['redis_version']} at {address}"
    if int(str(info["redis_version"]).partition(".")[0]) < _OLDEST_MAJOR:
        yield Finding("error", "Redis", f"{server}; {_OLDEST_MAJOR}.0 or later is needed")
    elif info.get("role") == "slave":
        yield Finding("error", "Redis", f"{server} is a replica; the services need the primary")
    else:
        yield Finding("ok", "Redis", server)

    policy, limit = info.get("maxmemory_policy", "not reported"), info.get("maxmemory", 0)
    if policy == "noeviction":
        yield Finding("ok", "Eviction", "noeviction")
    else:
        # A model's keys have no expiry, so the volatile policies only evict the services' leases.
        is_in_danger = limit and policy.startswith("allkeys")
        harm = ", which can remove parts of the model" if is_in_danger else ""
        text = f"maxmemory-policy is {policy}{harm}; set it to noeviction"
        yield Finding("error" if is_in_danger else "warning", "Eviction", text)
    if limit and (used := info["used_memory"] / limit) > _NEARLY_FULL:
        yield Finding("warning", "Memory", f"{used:.0%} of maxmemory is in use")

    if not info.get("aof_enabled"):
        text = (
            "appendonly is off: a restart loses all since the last snapshot, and the model comes "
            "back only if the events topic still holds those events"
        )
        yield Finding("warning", "Persistence", text)
    elif info.get("aof_last_write_status", "ok") != "ok":
        yield Finding("error", "Persistence", "Redis cannot write its append-only file")
    else:
        yield Finding("ok", "Persistence", "appendonly is on")
