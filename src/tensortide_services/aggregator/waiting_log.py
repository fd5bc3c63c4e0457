"""Saying in the log that events wait, when one window has been the oldest for a while."""

import logging

from tensortide.state.schema.pipeline import Waiting

log = logging.getLogger(__name__)

_SECONDS_BEFORE_FIRST, _SECONDS_BETWEEN = 12, 60


class WaitingLog:
    def __init__(self) -> None:
        self._window: str | None = None
        self._due = self._last = -float(_SECONDS_BETWEEN)

    def note(self, waiting: Waiting | None, now: float) -> None:
        if (window := waiting.oldest_window if waiting else None) != self._window:
            self._window, self._due = window, now + _SECONDS_BEFORE_FIRST
        if waiting and now >= max(self._due, self._last + _SECONDS_BETWEEN):
            log.info("%s", waiting)
            self._last = now
