"""Which of several aggregators is at work, and what it tells the partitioners.

A lease only saves effort. Two at work at once cannot harm the model, since commits are fenced.
"""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import msgspec

from tensortide.errors import StoreError
from tensortide.store.connection import Connection
from tensortide_services.protocol.reports import Pace, Plan
from tensortide_services.runtime.service import Service
from tensortide_services.runtime.throttle import Throttle

log = logging.getLogger(__name__)

_Note = TypeVar("_Note", Pace, Plan)
_LEASE_MS = 3000
_RENEWAL_SECONDS, _QUIET_RENEWAL_SECONDS = 0.1, 0.25
_HELD_HERE, _HELD_ELSEWHERE, _RENEWED, _TAKEN = range(4)
_HOLD = f"""
local token, kafka, may_replace, may_evict, pace, plan = unpack(ARGV)
local holder = redis.call('HGET', KEYS[1], 'holder')
if holder and holder ~= token then
  local is_here = redis.call('HGET', KEYS[1], 'kafka') == kafka
  if is_here and may_replace == '0' then return {_HELD_HERE} end
  if not is_here and may_evict == '0' then return {_HELD_ELSEWHERE} end
end
redis.call('HSET', KEYS[1], 'holder', token, 'kafka', kafka, 'pace', pace)
if plan ~= '' then redis.call('HSET', KEYS[1], 'plan', plan) end
redis.call('PEXPIRE', KEYS[1], {_LEASE_MS})
return holder == token and {_RENEWED} or {_TAKEN}
"""
_RELEASE = "if redis.call('HGET', KEYS[1], 'holder') == ARGV[1] then redis.call('DEL', KEYS[1]) end"
_STRANGER = "an aggregator on another Kafka"


class Lease:
    """A new process takes over at once; one that has led before waits for the lease to lapse.

    From a holder on another `kafka`, only one whose topics the model came from may take it.
    """

    _TOKEN = secrets.token_hex(8)

    def __init__(
        self, service: Service, connection: Connection, kafka: str, has_the_topics: bool
    ) -> None:
        self._service, self._connection, self._key = service, connection, _key(connection)
        self.kafka, self._has_the_topics = kafka, has_the_topics
        self.pace: Callable[[], Pace] = lambda: Pace(kafka)
        self._plan = self._unsent_plan = b""
        self._lock = threading.Lock()
        self._last_pace, self._repeats = self.pace(), Throttle(_QUIET_RENEWAL_SECONDS)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Stand by until it is this process's turn. Losing the lease restarts the session."""
        service = self._service
        if (outcome := self._hold(may_replace=not service.has_led)) < _RENEWED:
            log.info("standing by: another aggregator is at work")
            service.metrics.clear_own_gauges()
            service.health.stand_by()
        while outcome < _RENEWED:
            if outcome == _HELD_ELSEWHERE:
                service.health.wait_for(_STRANGER, "it has this model's name; choose another")
            else:
                service.health.found(_STRANGER)
            service.sleep(3 * _RENEWAL_SECONDS)
            outcome = self._hold()
        service.health.found(_STRANGER)
        service.has_led = True
        try:
            with service.every(_RENEWAL_SECONDS, self._renew_if_due):
                yield
        finally:
            with suppress(StoreError), self._connection.explained():
                self._connection.redis.eval(_RELEASE, 1, self._key, self._TOKEN)

    def publish(self, plan: Plan) -> None:
        with self._lock:
            self._plan = self._unsent_plan = msgspec.msgpack.encode(plan)
        self._renew()

    def confirm(self) -> None:
        """Restart now, without waiting for the next renewal, if the lease has been lost."""
        self._renew()
        self._service.tick()

    def _hold(self, may_replace: bool = False) -> int:
        with self._lock, self._connection.explained():
            rights = int(may_replace), int(self._has_the_topics)
            notes = msgspec.msgpack.encode(self.pace()), self._unsent_plan
            arguments = self._TOKEN, self.kafka, *rights, *notes
            outcome: Any = self._connection.redis.eval(_HOLD, 1, self._key, *arguments)
            self._unsent_plan = b"" if outcome == _RENEWED else self._plan
        self._service.health.found("Redis")
        return outcome

    def _renew_if_due(self) -> None:
        last, self._last_pace = self._last_pace, self.pace()
        if self._repeats.is_due() or self._last_pace.says_more_than(last):
            self._renew()

    def _renew(self) -> None:
        # The service's own loop finds out what is wrong with Redis.
        with suppress(StoreError):
            if self._hold() < _RENEWED:
                self._service.restart_soon("another aggregator has taken over")


def read_note(connection: Connection, kind: type[_Note]) -> _Note | None:
    """The Pace or the Plan of the aggregator at work, if there is one."""
    with connection.explained():
        data = connection.redis.hget(_key(connection), kind.__name__.lower())
    return msgspec.msgpack.decode(data, type=kind) if isinstance(data, bytes) else None


def is_held(connection: Connection) -> bool:
    """Whether an aggregator is at work."""
    with connection.explained():
        return bool(connection.redis.exists(_key(connection)))


def _key(connection: Connection) -> str:
    return f"{connection.prefix}lease:aggregator"
