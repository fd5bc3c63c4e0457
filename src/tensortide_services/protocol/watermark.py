"""A partition's watermark, which depends on the order of its log and on nothing else."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from tensortide.config.root import Config
from tensortide.core.calendar import DAY, SECOND, Calendar
from tensortide.kernels import watermark as kernel
from tensortide.state.schema.pipeline import FOREVER, NEVER

_REACH_WINDOWS, _LEAST_REACH = 8, 60 * SECOND
_DELAY_WINDOWS, _DELAY_STEP_WINDOWS = 10, 100
# How many times as far as its last few events went a sparse stream may go next.
_PACES = 4


class TimeRules(NamedTuple):
    """Lengths are in the calendar's unit."""

    calendar: Calendar
    least_lateness: int
    longest_delay: int
    """Longer ones are not disorder to wait for. It is 0 if the lateness is set."""
    reach: int
    """An event further ahead of the bulk than this may be a stray."""

    @classmethod
    def of(cls, config: Config) -> Self:
        calendar, lateness = config.events.calendar(), config.pipeline.lateness
        unit, reach = SECOND, max(_REACH_WINDOWS * calendar.length, _LEAST_REACH)
        longest = max(DAY, _DELAY_WINDOWS * calendar.length)
        if calendar.counts_steps:
            unit, reach = 1, _REACH_WINDOWS * calendar.length
            longest = _DELAY_STEP_WINDOWS * calendar.length
        if lateness is None:
            return cls(calendar, unit, longest, reach)
        return cls(calendar, int(lateness * unit), 0, reach)


class Watermark:
    """Goes on from the `state` of another."""

    def __init__(self, rules: TimeRules, state: Sequence[int] = ()) -> None:
        self._rules = rules
        self._state = np.zeros(kernel.STATE_SIZE, np.int64)
        self._state[: len(state)] = state
        if not rules.longest_delay:
            self._state[kernel.LATENESS] = rules.least_lateness

    @property
    def state(self) -> list[int]:
        used = self._state.nonzero()[0]
        return self._state[: used[-1] + 1].tolist() if len(used) else []

    @property
    def has_bulk(self) -> bool:
        return self._state.item(kernel.SEEN) >= kernel.FEWEST_EVENTS

    @property
    def window(self) -> int:
        """The start of the oldest window that the partition has not passed."""
        return self._rules.calendar.start(self._state.item(kernel.MARK)) if self.has_bulk else NEVER

    @property
    def lateness(self) -> int:
        return max(self._state.item(kernel.LATENESS), self._rules.least_lateness)

    @property
    def recent(self) -> list[int]:
        """The times of the last few events, in the order of the log."""
        return self._state[kernel.DELAYS - self._state[kernel.SEEN] : kernel.DELAYS].tolist()

    @property
    def horizon(self) -> int:
        """The latest time that the recent events make believable."""
        if not (recent := sorted(self.recent)):
            return NEVER
        median = recent[(len(recent) - 1) // 2]
        # Of the steps up to the median the shorter counts, as one may come from an old stray.
        pace = int(np.diff(recent[: (len(recent) + 1) // 2]).min()) if self.has_bulk else 0
        return median + self.lateness + max(self._rules.reach, 2 * _PACES * pace)

    def follow(self, times: np.ndarray, offsets: np.ndarray) -> int:
        """Take events up to the end of the first message that changes `window`; say how many."""
        calendar, window = self._rules.calendar, self.window
        bounds = (FOREVER, NEVER) if window == NEVER else (window, calendar.end(window))
        return kernel.follow(
            self._state, times, offsets, bounds, (calendar.length, *self._rules[1:])
        )
