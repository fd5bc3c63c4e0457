"""The rows that go to all workers at once, which arrive apart from the rounds that use them."""

import time
from collections import deque
from collections.abc import Callable

import numpy as np

from tensortide_services.protocol.work import Broadcast

_WAITING_SECONDS = 30
# After a rebalance, a worker reads about a second of rounds again.
_REMEMBERED = 4096


class Broadcasts:
    """`receive` gives those that have come, and waits up to so many seconds if there are none."""

    def __init__(self, receive: Callable[[float], list[Broadcast]]) -> None:
        self._receive = receive
        self._latest: Broadcast | None = None
        self._received: deque[str] = deque(maxlen=_REMEMBERED)

    def listen(self, seconds: float) -> None:
        for broadcast in self._receive(seconds):
            self._latest = broadcast
            self._received.append(broadcast.id)

    def has_passed(self, round_id: str) -> bool:
        """Whether a later one has come, so that nobody waits for this round's answer."""
        return round_id in self._received and round_id != self._received[-1]

    def wait_for(self, round_id: str) -> np.ndarray | None:
        """None if it has passed or does not come."""
        deadline = time.monotonic() + _WAITING_SECONDS
        while round_id not in self._received and time.monotonic() < deadline:
            self.listen(0.1)
        return self._latest.shared if self._latest and self._latest.id == round_id else None
