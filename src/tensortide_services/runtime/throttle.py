"""Doing something in a loop no more often than so many seconds."""

import time


class Throttle:
    """It is due at first."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._due = seconds, 0.0

    def is_due(self) -> bool:
        """A yes starts the next wait."""
        if time.monotonic() < self._due:
            return False
        self.postpone()
        return True

    def postpone(self) -> None:
        self._due = time.monotonic() + self._seconds
