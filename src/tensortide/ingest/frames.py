"""A pandas, polars or Arrow frame as events."""

from typing import Any, NamedTuple

import polars as pl

from tensortide.config.root import Config
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.columns import ColumnReader
from tensortide.ingest.events.fault import Fault


class FrameEvents(NamedTuple):
    events: Events
    """In the frame's order. `events.sources` has each one's row."""
    faults: list[Fault]
    filtered: int
    rows: int

    @property
    def rejected(self) -> int:
        return sum(len(fault.rows) for fault in self.faults)


def read_frame(config: Config, frame: Any) -> FrameEvents:
    table = pl.DataFrame(frame)
    return FrameEvents(*ColumnReader(config).read(table), 0, len(table))
