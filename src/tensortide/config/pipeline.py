"""The [pipeline] table: when the services close a window, and how they share its work."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from tensortide.core.limits import MAX_EVENTS_PER_WINDOW


class PipelineConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    lateness: Annotated[float, Meta(ge=0, le=1e9)] = 1.0
    """Seconds of event time by which a partition may be out of order without being late."""
    idle_timeout: Annotated[float, Meta(gt=0)] | None = None
    """Seconds after which a silent partition holds no window open. None is 5, except that a
    window stays open until the clock has reached its end."""
    max_open_events: Annotated[int, Meta(ge=1, le=MAX_EVENTS_PER_WINDOW)] = 20_000_000
    """With this many events waiting, the oldest window closes early. Its other events are late."""
    partitioning: Literal["gtp", "mtp"] = "mtp"
    local_below: Annotated[int, Meta(ge=0)] = 1_000_000
    """The aggregator computes windows with fewer entries itself. 0 always uses the workers."""
    max_workers: Annotated[int, Meta(ge=1, le=1024)] = 16
    """The partitions with which the workers' topics are created. Further workers stand by."""

    @property
    def idle_seconds(self) -> float:
        return self.idle_timeout or 5.0
