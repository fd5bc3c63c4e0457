"""Thinning out librdkafka's log, in which every client repeats each failure on every attempt."""

import logging
import re
import threading
import time
from collections.abc import Callable

_SECONDS_BETWEEN_REPEATS = 30.0
# The names of clients and threads, durations and counts of attempts, and any other number.
_PARTICULARS = re.compile(r"\[[^]]*]|\S+#\w+-\d+:?|\(after .*|\d+")


class ClientLogFilter(logging.Filter):
    """Passes one line of each kind in half a minute."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock, self._lock = clock, threading.Lock()
        self._passed: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        text = record.getMessage()
        # One [kafka] table serves producers and consumers, and each warns of the other's settings.
        if "will be ignored by this" in text:
            return False
        if record.levelno <= logging.DEBUG:
            return True
        kind, now = " ".join(_PARTICULARS.sub("", text).split()), self._clock()
        with self._lock:
            recent = now - _SECONDS_BETWEEN_REPEATS
            self._passed = {other: at for other, at in self._passed.items() if at > recent}
            if kind in self._passed:
                return False
            self._passed[kind] = now
        return True
