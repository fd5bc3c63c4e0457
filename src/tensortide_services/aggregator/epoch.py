"""One replay from a commit: the partitioners' reports, and the checkpoint that they lead to."""

import math
import secrets
from collections.abc import Callable

from msgspec.structs import replace

from tensortide.config.root import Config
from tensortide.state.schema.pipeline import Checkpoint, Waiting
from tensortide_services.aggregator.resume import Resumption
from tensortide_services.aggregator.trigger import Trigger
from tensortide_services.protocol.reports import Pane, Reports
from tensortide_services.protocol.watermark import TimeRules

_SOURCES_NAMED = 3
# A pane costs about 2 KB and 50 µs however few events it has, and a trickle makes one of each.
_FEW_PANES, _EVENTS_PER_PANE = 20_000, 32


class Epoch:
    def __init__(
        self,
        config: Config,
        start: Checkpoint,
        resumption: Resumption,
        is_learnt: Callable[[int], bool],
        retention: float = math.inf,
    ) -> None:
        self.id, self._start, self._rules = secrets.token_hex(8), start, TimeRules.of(config)
        self.cursors = [replace(cursor, loss=None) for cursor in resumption.cursors]
        positions = {source: self.cursors[source].position for source in resumption.sources}
        self.trigger = Trigger(
            self._rules,
            config.pipeline,
            is_learnt,
            positions,
            start.closing,
            resumption.waiting,
            retention,
        )
        self.ended: str | None = None
        """Why it cannot go on. What has been taken in may still be committed."""
        self._expected: dict[int, tuple[str, int]] = {}
        self._replayed_panes = 0

    def add(self, reports: Reports, arrival: float, note: Callable[[Pane], None]) -> None:
        for report in reports.reports if reports.epoch == self.id and not self.ended else ():
            reader, number = self._expected.get(report.source, (report.reader, 0))
            if (report.reader, report.number) != (reader, number):
                is_lost = report.reader == reader
                self.ended = "a report was lost" if is_lost else "the partitioners have changed"
                return
            self._expected[report.source] = reader, number + 1
            for micro_batch in report.micro_batches:
                self.trigger.add(report.source, micro_batch, arrival)
                self._replayed_panes += 0 if micro_batch.end else len(micro_batch.panes)
                for pane in micro_batch.panes:
                    note(pane)

    @property
    def is_fragmented(self) -> bool:
        """Whether the open events are in so many panes that a replay, which joins them, pays."""
        held = self.trigger.open
        enough = max(_FEW_PANES, held.events // _EVENTS_PER_PANE)
        return held.panes > 2 * self._replayed_panes + enough

    @property
    def offsets(self) -> dict[int, int]:
        return {number: source.position.offset for number, source in self.trigger.sources.items()}

    @property
    def waiting_events(self) -> int:
        sources = self.trigger.sources.values()
        return self.trigger.open.events + sum(source.queued_events for source in sources)

    def first_needed(self) -> dict[tuple[str, int], int]:
        """By topic id and partition, the offset before which no event waits or is unread."""
        offsets = self.offsets
        for each in self.trigger.open.ranges:
            offsets[each.source] = min(offsets[each.source], each.first)
        return {
            (self.cursors[n].topic_id, self.cursors[n].partition): at for n, at in offsets.items()
        }

    def panes(self) -> list[Pane]:
        windows, sources = self.trigger.open.by_start.values(), self.trigger.sources.values()
        queued = (pane for s in sources for _, micro_batch in s.queue for pane in micro_batch.panes)
        return [*(pane for window in windows for _, pane in window.panes), *queued]

    def checkpoint(self) -> Checkpoint:
        """It holds only once the replay has ended, and while no closed batch is being learnt."""
        cursors = list(self.cursors)
        for number, source in self.trigger.sources.items():
            cursors[number] = replace(cursors[number], position=source.position)
        return replace(
            self._start,
            commit=secrets.token_hex(8),
            cursors=cursors,
            closing=self.trigger.closing,
            to_replay=self.trigger.open.events,
            waiting=self.waiting(),
            horizon=self.trigger.horizon,
        )

    def waiting(self) -> Waiting | None:
        if not self.trigger.open.by_start:
            return None
        oldest = min(self.trigger.open.by_start)
        label = self._rules.calendar.label(oldest)
        return Waiting(self.waiting_events, label, self._reason(oldest))

    def _reason(self, start: int) -> str:
        trigger, calendar = self.trigger, self._rules.calendar
        if trigger.due_batches:
            return "it has closed, and waits its turn"
        if start > trigger.horizon:
            return "it is far ahead of the other events"
        if holders := [self.cursors[number] for number in trigger.holders(start)]:
            names = [f"{cursor.topic}:{cursor.partition}" for cursor in holders[:_SOURCES_NAMED]]
            more = " and others" * (len(holders) > _SOURCES_NAMED)
            return f"partitions {', '.join(names)}{more} have neither moved on nor fallen silent"
        lateness = trigger.lateness / (1 if calendar.counts_steps else 1e6)
        return f"it stays open until its end, plus a lateness of {lateness:g} s"
