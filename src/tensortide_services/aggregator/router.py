"""Whether events go to the aggregator or to the workers, and by which routing.

A change takes a new epoch, which replays the open windows, so it is made only when it pays.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from tensortide.config.pipeline import PipelineConfig
from tensortide.sharding.packets import unpack
from tensortide.sharding.routing import BucketLoad, Routing, bucket_load, plan_routing
from tensortide_services.protocol.reports import Pane
from tensortide_services.runtime.throttle import Throttle

_WORTH_REBALANCING = 1.15
_WORTH_ANOTHER_LEAD = 2
_EVENTS_PER_SHARD_TO_JUDGE = 10_000
_EVENTS_TO_SAMPLE = 1_000_000
_SECONDS_BETWEEN_REBALANCES = 60


class Router:
    def __init__(self, config: PipelineConfig) -> None:
        self._config = config
        self._load: BucketLoad | None = None
        self._is_large = config.local_below == 0
        self._rebalances = Throttle(_SECONDS_BETWEEN_REBALANCES)
        self._reported: Counter[int] = Counter()
        self._is_unbalanced = False
        self.workers: dict[int, str] = {}
        """Those that this epoch uses, by partition."""
        self.routing: Routing | None = None

    def begin_epoch(self, workers: dict[int, str], panes: Callable[[], list[Pane]]) -> None:
        """`panes` are those that the last epoch left open."""
        self.workers = workers if self._is_large else {}
        if self.workers and (sample := _sample(panes())):
            self._load = bucket_load(unpack(sample))
        self.routing = self._planned() if self.workers else None
        self._reported.clear()
        self._is_unbalanced = False

    def note_reported(self, pane: Pane) -> None:
        self._reported[pane.window] += pane.events
        self._is_large |= self._reported[pane.window] >= self._config.local_below

    def note_closed(self, starts: list[int]) -> None:
        events = sum(self._reported.pop(start, 0) for start in starts)
        largest = max(events, max(self._reported.values(), default=0)) if self._is_large else 0
        self._is_large = largest >= self._config.local_below

    def note_load(self, load: BucketLoad) -> float:
        """Returns the largest shard's events over an even share."""
        assert self.routing is not None
        routing, self._load = self.routing, load
        imbalance = _imbalance(routing, load)
        if load.events[0].sum() >= _EVENTS_PER_SHARD_TO_JUDGE * routing.shards > 1:
            is_misled = max(load.ids) > _WORTH_ANOTHER_LEAD * load.ids[routing.leading]
            is_uneven = imbalance > _WORTH_REBALANCING and (
                imbalance > _WORTH_REBALANCING * _imbalance(self._planned(), load)
            )
            is_worth_it = routing.shards > 1 and (is_misled or is_uneven)
            self._is_unbalanced |= is_worth_it and self._rebalances.is_due()
        return imbalance

    def why_change(self, workers: dict[int, str], can_replay: bool) -> str | None:
        if self.workers and workers != self.workers:
            return "the workers have changed"
        if can_replay and workers and not self.workers and self._is_large:
            return "the windows are large enough for the workers"
        return "the workers' shares are uneven" if can_replay and self._is_unbalanced else None

    def _planned(self) -> Routing:
        return plan_routing(len(self.workers), self._config.partitioning, self._load)


def _sample(panes: list[Pane]) -> list[bytes]:
    totals = np.cumsum([pane.events for pane in panes])
    return [p.packet for p in panes[: totals.searchsorted(_EVENTS_TO_SAMPLE) + 1] if p.packet]


def _imbalance(routing: Routing, load: BucketLoad) -> float:
    owners, events = np.frombuffer(routing.owners, "<u2"), load.events[routing.leading]
    is_whole = owners < routing.shards
    largest = np.bincount(owners[is_whole], events[is_whole], routing.shards).max()
    return float((largest * routing.shards + events[~is_whole].sum()) / events.sum())
