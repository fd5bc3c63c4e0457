"""Which workers are alive, as far as their messages tell. It only steers how work is shared."""

import time
from collections.abc import Callable

from tensortide_services.protocol.work import Heartbeat

_TIMEOUT_SECONDS = 10


class WorkerRegistry:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._holders: dict[int, str] = {}
        self._last_heartbeat: dict[str, float] = {}

    def note(self, heartbeat: Heartbeat) -> None:
        self._holders |= dict.fromkeys(heartbeat.partitions, heartbeat.worker)
        self._last_heartbeat[heartbeat.worker] = self._clock()
        self._last_heartbeat = {
            worker: self._last_heartbeat[worker] for worker in self._holders.values()
        }

    def holder(self, partition: int) -> str | None:
        return self._holders.get(partition)

    def partitions(self) -> list[int]:
        """One partition of each worker, so that any number of them get even shares."""
        limit = self._clock() - _TIMEOUT_SECONDS
        first: dict[str, int] = {}
        for partition, worker in sorted(self._holders.items()):
            if self._last_heartbeat[worker] > limit:
                first.setdefault(worker, partition)
        return list(first.values())
