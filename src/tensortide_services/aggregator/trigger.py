"""Deciding which events are learnt together, and when. Needs no broker and no clock.

The sources are merged in steps. Each is taken in until its watermark has passed the low watermark;
once all have, that rises to the lowest of theirs and the windows before it close. So a batch
depends on the logs, and not on how fast each was read. A source that goes back in time, for a
backfill, waits for the others to follow, and then the low watermark falls. One that jumps ahead is
taken in for one more window, in case it comes back.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from tensortide.config.pipeline import PipelineConfig
from tensortide.core.calendar import DAY, SECOND
from tensortide.state.schema.pipeline import FOREVER, NEVER, Closing, Position
from tensortide_services.aggregator.open_windows import OpenWindow, OpenWindows
from tensortide_services.aggregator.source import SourcePartition
from tensortide_services.protocol.ranges import Range
from tensortide_services.protocol.reports import MicroBatch
from tensortide_services.protocol.watermark import TimeRules

STRAY_SECONDS = 3 * 86_400
"""How long a stray waits for time to reach it, unless Kafka keeps it for less."""
# After so many idle timeouts, a lone jump that nothing has followed is believed.
_TIMEOUTS_FOR_A_JUMP = 60


class ClosedBatch(NamedTuple):
    windows: list[OpenWindow]
    """Oldest first. Only the last may be new to the model."""
    is_unfinished: bool = False
    is_stray: bool = False


class Trigger:
    """Goes on from a checkpoint's positions, by source. `is_learnt` takes a window's start.

    `retention` is for how many seconds the sources keep a message.
    """

    def __init__(
        self,
        rules: TimeRules,
        config: PipelineConfig,
        is_learnt: Callable[[int], bool],
        positions: dict[int, Position],
        closing: Closing,
        waited: list[Range],
        retention: float,
    ) -> None:
        self._rules, self._is_learnt = rules, is_learnt
        self._patience = min(STRAY_SECONDS, retention / 2)
        self._timeout, self._most = config.idle_timeout, config.max_open_events
        self.sources = {number: SourcePartition(rules, at) for number, at in positions.items()}
        self.open = OpenWindows(waited)
        self.replayed = self.rejected = 0
        self._low_mark, self._highest, self._due = (
            closing.low_watermark,
            closing.highest,
            closing.due,
        )
        self._groups: deque[list[int]] = deque()
        self._last_mark = self._last_arrival = 0.0
        self._rewound = {self.sources[number] for number in self.sources.keys() & closing.rewound}
        self._jumped = {self.sources[number] for number in self.sources.keys() & closing.jumped}
        self._rewound_at = self._jumped_at = 0.0

    @property
    def is_replaying(self) -> bool:
        """Until every source has given its waiting events again, nothing may close."""
        return any(source.is_replaying for source in self.sources.values())

    @property
    def closing(self) -> Closing:
        rewound, jumped = (
            [number for number, source in self.sources.items() if source in chosen]
            for chosen in (self._rewound, self._jumped)
        )
        due = self._due if self._groups else NEVER
        return Closing(self._low_mark, self._highest, due, rewound, jumped)

    @property
    def due_batches(self) -> int:
        return len(self._groups)

    def add(self, number: int, micro_batch: MicroBatch, arrival: float) -> None:
        source, self._last_arrival = self.sources[number], arrival
        if micro_batch.end is None:
            for pane in micro_batch.panes:
                self.open.add(number, pane, arrival)
                self.replayed += pane.events + pane.dead
            return
        was_replaying = source.is_replaying
        source.enqueue(micro_batch, arrival)
        if was_replaying and not self.is_replaying:
            self._close_before(self._due)
            self._rewound_at = self._jumped_at = arrival

    def next_batch(self) -> ClosedBatch | None:
        """Take in what may be, and close what is due."""
        if self.is_replaying:
            return None
        while not self._groups:
            self._take_in(self._is_wanted)
            if self.open.events >= self._most:
                if (latest := max(self.open.by_start)) >= self._tomorrow:
                    return ClosedBatch([self.open.take(latest)], is_stray=True)
                oldest = self.open.take(min(self.open.by_start))
                return ClosedBatch([oldest], is_unfinished=True)
            if self._move_low_watermark() or self._close_for_silence() or self._close_backfill():
                continue
            if not self._take_in(self._is_stranded):
                return self._overdue_ahead() or self._overdue_stray()
        return ClosedBatch([self.open.take(start) for start in self._groups.popleft()])

    def holders(self, start: int) -> list[int]:
        """The sources that keep a window open."""
        waited_for = max(start, self._low_mark)
        return [
            n for n, s in self.sources.items() if s.window <= waited_for and not self._is_idle(s)
        ]

    @property
    def horizon(self) -> int:
        """A window that starts later holds only strays, so far."""
        sources = self.sources.values()
        marks = [s.watermark for s in sources if s.watermark.has_bulk]
        times = [mark.horizon for mark in marks or (s.watermark for s in sources)]
        times.append(self._highest + self._rules.reach)
        if all(s.silence >= _TIMEOUTS_FOR_A_JUMP * self._timeout for s in sources):
            times += [time for s in sources for time in s.watermark.recent[-1:]]
        return min(max(times), self._tomorrow)

    @property
    def _tomorrow(self) -> int:
        """No later window closes, since a wrong clock sets a message's timestamp too."""
        is_dated = not self._rules.calendar.counts_steps
        return int(self._last_arrival * SECOND) + DAY if is_dated else FOREVER

    @property
    def lateness(self) -> int:
        return max(source.watermark.lateness for source in self.sources.values())

    def _take_in(self, may_take: Callable[[SourcePartition], bool]) -> bool:
        has_taken = False
        for number, source in self.sources.items():
            while source.queue and self.open.events < self._most:
                if source.queue[0][1].panes and not may_take(source):
                    break
                self._take_micro_batch(number, source)
                has_taken = True
        return has_taken

    def _take_micro_batch(self, number: int, source: SourcePartition) -> None:
        # When an idle stream resumes, the first source must not close the windows of the others.
        if source.queue[0][1].panes and self._is_silent:
            for other in self.sources.values():
                other.silence = 0.0
        before = source.window
        arrival, micro_batch = source.take()
        self.rejected += micro_batch.rejected
        for pane in micro_batch.panes:
            self.open.add(number, pane, arrival)
        if source.window != before:
            self._note_mark(source, source.window - before, arrival)

    def _note_mark(self, source: SourcePartition, step: int, arrival: float) -> None:
        self._last_mark = max(self._last_mark, arrival)
        if source.window < self._low_mark:
            self._rewound_at = self._rewound_at if self._rewound else arrival
            self._rewound.add(source)
        elif source in self._jumped:
            self._jumped.remove(source)
        elif step > self._rules.reach:
            self._jumped.add(source)
            self._jumped_at = max(self._jumped_at, arrival)

    @property
    def _is_silent(self) -> bool:
        return all(source.silence >= self._timeout for source in self.sources.values())

    def _is_wanted(self, source: SourcePartition) -> bool:
        if source in self._rewound:
            return False
        if source.window <= self._low_mark:
            return True
        # The same backfill may begin a few windows further on in this source.
        is_near = bool(self._rewound) and source.window <= self._highest + self._rules.reach
        return (is_near or source in self._jumped) and self._has_room

    def _is_awaited(self, source: SourcePartition) -> bool:
        """To follow a backfill or to confirm a jump, a live source gets one idle timeout."""
        if not self._is_wanted(source):
            return False
        if self._rewound:
            return source.all_read_at < self._rewound_at + self._timeout
        return (
            source.window <= self._low_mark or source.all_read_at < self._jumped_at + self._timeout
        )

    def _is_stranded(self, source: SourcePartition) -> bool:
        """Far ahead of sources that have nothing left to read. It may be about to come back."""
        rules, moment = self._rules, source.queue[0][0] + self._timeout
        is_near = source.window <= self._low_mark + rules.reach
        if not self._has_room or (is_near and rules.calendar.counts_steps):
            return False
        if is_near:
            # By then it would be far ahead, had it not been held back.
            moment += (rules.reach + self.lateness) / SECOND + _TIMEOUTS_FOR_A_JUMP * self._timeout
        return all(
            s.was_all_read_after(moment) for s in self.sources.values() if self._is_wanted(s)
        )

    @property
    def _has_room(self) -> bool:
        return 2 * self.open.events < self._most

    def _is_idle(self, source: SourcePartition) -> bool:
        return source.silence >= self._timeout and source.was_all_read_after(self._last_mark)

    def _move_low_watermark(self) -> bool:
        active = [source for source in self.sources.values() if not self._is_idle(source)]
        if not active or any(map(self._is_awaited, active)):
            return False
        self._low_mark = min(source.window for source in active)
        self._highest = max(self._highest, self._low_mark)
        self._rewound.clear()
        self._jumped.clear()
        self._close_before(self._low_mark)
        return True

    def _close_for_silence(self) -> bool:
        if not (self.open.by_start and all(map(self._is_idle, self.sources.values()))):
            return False
        calendar, limit = self._rules.calendar, self.horizon + 1
        if not calendar.counts_steps:
            now = min(source.all_read_at for source in self.sources.values())
            limit = min(limit, calendar.start(int(now * SECOND) - self.lateness))
        # Without a bulk to compare them with, these events may be strays themselves.
        if self._close_before(limit) and any(s.watermark.has_bulk for s in self.sources.values()):
            self._highest = max(self._highest, self._groups[-1][-1])
        return bool(self._groups)

    def _close_backfill(self) -> bool:
        """One too thin to move a watermark. Its windows close when their events stop coming."""
        settled = min(source.all_read_at for source in self.sources.values()) - self._timeout
        limit = NEVER
        for start in sorted(start for start in self.open.by_start if start < self._low_mark):
            if not self._is_learnt(start):
                if self.open.by_start[start].last_arrival > settled:
                    break
                limit = start + 1
        return self._close_before(limit)

    def _close_before(self, limit: int) -> bool:
        """Each new window is a batch. Late events for learnt ones go with the last."""
        self._due = limit = min(limit, self._tomorrow)
        if starts := sorted(start for start in self.open.by_start if start < limit):
            late = {start for start in starts[:-1] if self._is_learnt(start)}
            self._groups += ([start] for start in starts[:-1] if start not in late)
            self._groups.append([*sorted(late), starts[-1]])
        return bool(starts)

    def _overdue_ahead(self) -> ClosedBatch | None:
        """A source that is read to its end and stays far behind holds no window for ever."""
        far, sources = self._low_mark + self._rules.reach, self.sources.values()
        ahead = [s.window for s in sources if s.window > far and not self._is_idle(s)]
        behind = [s.all_read_at for s in sources if s.window <= far]
        if not (ahead and behind):
            return None
        passed = min(*ahead, self._tomorrow)
        oldest = min((start for start in self.open.by_start if far < start < passed), default=None)
        settled = min(behind) - _TIMEOUTS_FOR_A_JUMP * self._timeout
        if oldest is not None and self.open.by_start[oldest].since < settled:
            return ClosedBatch([self.open.take(oldest)])
        # If its clock has stopped, its own windows would outlast Kafka's retention.
        for start, window in self.open.by_start.items():
            if start <= far and window.since < min(behind) - self._patience:
                return ClosedBatch([self.open.take(start)], is_unfinished=True)
        return None

    def _overdue_stray(self) -> ClosedBatch | None:
        long_ago = min(source.all_read_at for source in self.sources.values()) - self._patience
        overdue = [start for start, window in self.open.by_start.items() if window.since < long_ago]
        if overdue and max(overdue) > self.horizon:
            return ClosedBatch([self.open.take(max(overdue))], is_stray=True)
        return None
