"""When to commit what has been learnt. Windows write much the same rows, so a commit that several
share costs little more than that of one."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Multiples of what the last commit took: the rest after it, and how long a backlog is learnt.
_REST, _BACKLOG = 2, 19
_SHORTEST_BACKLOG, _LONGEST_WAIT = 0.1, 10.0


class CommitPacer:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._cost = clock, 0.0
        self._rested = self._began = 0.0
        self.batches = 0
        """Those begun since the last commit."""

    def note_batch(self) -> None:
        if not self.batches:
            self._began = self._clock()
        self.batches += 1

    @property
    def rest(self) -> float:
        """The seconds for which the last commit still puts off the next."""
        return max(self._rested - self._clock(), 0)

    def is_due(self, may_have_more: bool) -> bool:
        """For batches that have been learnt."""
        if not may_have_more:
            return not self.rest
        wait = min(max(_BACKLOG * self._cost, _SHORTEST_BACKLOG), _LONGEST_WAIT)
        return self._clock() >= self._began + wait

    @contextmanager
    def committing(self) -> Iterator[None]:
        began = self._clock()
        yield
        if self.batches:
            self._cost, self.batches = self._clock() - began, 0
            self._rested = self._clock() + min(_REST * self._cost, _LONGEST_WAIT)
