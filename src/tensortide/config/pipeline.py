"""The [pipeline] table: when the services close a window, and how they share its work."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from tensortide.core.limits import MAX_EVENTS_PER_WINDOW


class PipelineConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    lateness: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    """Seconds of event time by which a partition may be out of order. None measures it."""
    idle_timeout: Annotated[float, Meta(gt=0)] = 5.0
    """Seconds after which a silent partition holds no window open."""
    max_open_events: Annotated[int, Meta(ge=1, le=MAX_EVENTS_PER_WINDOW)] = 20_000_000
    """With this many events waiting, the oldest window closes early. Its other events are late."""
    partitioning: Literal["gtp", "mtp"] = "mtp"
    local_below: Annotated[int, Meta(ge=0)] = 1_000_000
    """The aggregator computes windows with fewer events itself. 0 uses any workers for all."""
    max_workers: Annotated[int, Meta(ge=1, le=1024)] = 16
    """The partitions with which the workers' topics are created. Further workers stand by."""
