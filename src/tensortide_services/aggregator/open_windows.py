"""The events that the aggregator has taken in and not yet learnt, as panes by window."""

from dataclasses import dataclass, field

from tensortide_services.protocol.ranges import NEAR_OFFSETS, Range
from tensortide_services.protocol.reports import Pane


@dataclass
class OpenWindow:
    start: int
    since: float
    """When its first event came, on the wall clock."""
    last_arrival: float = 0.0
    events: int = 0
    panes: list[tuple[int, Pane]] = field(default_factory=list)
    """With their sources."""
    _ranges: dict[int, list[Range]] = field(default_factory=dict)

    def add(self, source: int, pane: Pane, arrival: float) -> None:
        self.panes.append((source, pane))
        events = pane.events + pane.dead
        self.events += events
        self.last_arrival = max(self.last_arrival, arrival)
        ranges, first = self._ranges.setdefault(source, []), pane.first
        if ranges and first <= ranges[-1].last + NEAR_OFFSETS:
            joined = ranges.pop()
            first, events = joined.first, joined.events + events
        start = self.start
        ranges.append(Range(source, first, pane.last, start, start, int(self.since), events))

    @property
    def ranges(self) -> list[Range]:
        """They name these events and no others, since a window always closes whole."""
        return [each for ranges in self._ranges.values() for each in ranges]


class OpenWindows:
    """`waited` is from the checkpoint, and tells since when a replayed window has been open."""

    def __init__(self, waited: list[Range]) -> None:
        self.by_start: dict[int, OpenWindow] = {}
        self.events = self.panes = 0
        self._since = {each.oldest: each.since for each in waited}

    def add(self, source: int, pane: Pane, arrival: float) -> None:
        if (start := pane.window) not in self.by_start:
            self.by_start[start] = OpenWindow(start, self._since.pop(start, arrival))
        self.by_start[start].add(source, pane, arrival)
        self.events += pane.events + pane.dead
        self.panes += 1

    def take(self, start: int) -> OpenWindow:
        window = self.by_start.pop(start)
        self.events -= window.events
        self.panes -= len(window.panes)
        return window

    @property
    def ranges(self) -> list[Range]:
        return [each for window in self.by_start.values() for each in window.ranges]
