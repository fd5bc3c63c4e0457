"""Which of several partitioners or aggregators is at work.

A lease only saves effort. Two at work at once cannot harm the model: commits are fenced, and a
manifest names the commit that it builds on.
"""

import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import msgspec

from tensortide.errors import StoreError
from tensortide.store.connection import Connection
from tensortide.store.redis_store import RedisStore
from tensortide_services.protocol.checkpoint import can_continue
from tensortide_services.runtime.service import Service

log = logging.getLogger(__name__)

_LEASE_MS = 3000
_RENEWAL_SECONDS = 0.3
_HOLD = """
local holder = redis.call('HGET', KEYS[1], 'holder')
if holder and holder ~= ARGV[1] and ARGV[2] == '0' then return 0 end
redis.call('HSET', KEYS[1], 'holder', ARGV[1], 'status', ARGV[3])
return redis.call('PEXPIRE', KEYS[1], ARGV[4])
"""
_RELEASE = "if redis.call('HGET', KEYS[1], 'holder') == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class AggregatorStatus(msgspec.Struct, frozen=True):
    """What the aggregator tells the partitioner through its lease."""

    idle: bool = False
    partitions: list[int] = []
    """One partition of the work topic for each live worker."""


class Lease:
    """A new process takes over at once; one that has led before waits for the lease to lapse."""

    _TOKEN = secrets.token_hex(8)

    def __init__(self, service: Service, connection: Connection) -> None:
        self._service, self._connection = service, connection
        self._key = _key(connection, service.name)
        self.status: Callable[[], AggregatorStatus] = AggregatorStatus

    @contextmanager
    def held(self) -> Iterator[None]:
        """Stand by until it is this process's turn. Losing the lease restarts the session."""
        service = self._service
        if not self._hold(by_force=not service.has_led):
            log.info("standing by: another %s is at work", service.name)
            service.metrics.clear_own_gauges()
            service.health.stand_by()
            while not self._hold():
                service.sleep(_RENEWAL_SECONDS)
        service.has_led = True
        try:
            with service.every(_RENEWAL_SECONDS, self._renew):
                yield
        finally:
            with suppress(StoreError), self._connection.explained():
                self._connection.redis.eval(_RELEASE, 1, self._key, self._TOKEN)

    def confirm(self) -> None:
        """Restart now, without waiting for the next renewal, if the lease has been lost."""
        self._renew()
        self._service.tick()

    def _hold(self, by_force: bool = False) -> bool:
        arguments = self._TOKEN, int(by_force), msgspec.json.encode(self.status()), _LEASE_MS
        with self._connection.explained():
            held = self._connection.redis.eval(_HOLD, 1, self._key, *arguments)
        self._service.health.found("Redis")
        return bool(held)

    def _renew(self) -> None:
        # The service's own loop finds out what is wrong with Redis.
        with suppress(StoreError):
            if not self._hold():
                self._service.restart_soon(f"another {self._service.name} has taken over")


def take_lead(service: Service, resources: ExitStack) -> tuple[RedisStore, Lease]:
    """Open the model's store, and wait until this process holds its role's lease."""
    config = service.config
    store = resources.enter_context(closing(RedisStore(config.redis, config.name)))
    # Before the lease, so that wrong settings do not disturb a process that is at work.
    if head := store.head():
        can_continue(config, head)
    lease = Lease(service, store.connection)
    resources.enter_context(lease.held())
    return store, lease


def aggregator_status(connection: Connection) -> AggregatorStatus:
    with connection.explained():
        text = connection.redis.hget(_key(connection, "aggregator"), "status")
    return (
        msgspec.json.decode(text, type=AggregatorStatus)
        if isinstance(text, bytes)
        else AggregatorStatus()
    )


def _key(connection: Connection, role: str) -> str:
    return f"{connection.prefix}lease:{role}"
