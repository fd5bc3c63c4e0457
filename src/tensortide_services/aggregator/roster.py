"""Which workers are alive, as far as their messages tell. It only steers how work is shared."""

import time
from collections.abc import Callable

from tensortide_services.messages.work import Presence

_SILENT_SECONDS = 10


class Roster:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._holders: dict[int, str] = {}
        self._heard: dict[str, float] = {}

    def note(self, presence: Presence) -> None:
        self._holders |= dict.fromkeys(presence.partitions, presence.worker)
        self._heard[presence.worker] = self._clock()
        self._heard = {worker: self._heard[worker] for worker in self._holders.values()}

    def holder(self, lane: int) -> str | None:
        return self._holders.get(lane)

    def lanes(self) -> list[int]:
        """One partition of each worker, so that any number of them get even shares."""
        limit = self._clock() - _SILENT_SECONDS
        first: dict[str, int] = {}
        for partition, worker in sorted(self._holders.items()):
            if self._heard[worker] > limit:
                first.setdefault(worker, partition)
        return list(first.values())
