"""What the partitioner tells the aggregator."""

import hashlib

import msgspec

from tensortide.config.root import Config
from tensortide.ingest.events.indexer import Window
from tensortide.state.schema.pipeline import Checkpoint
from tensortide.tensor.partitioning import Method
from tensortide_services.protocol.shards import ShardIndex
from tensortide_services.protocol.work import all_below, require


class ShardLayout(msgspec.Struct):
    """How a data set is shared among the workers."""

    dataset: str
    partitions: list[int]
    method: Method
    modes: dict[int, list[ShardIndex]]
    """Those that have been sent."""


class Manifest(msgspec.Struct, tag=True):
    """One step from commit to commit. It holds for no other model than the one at `parent`."""

    parent: str
    checkpoint: Checkpoint
    settings: str
    rejected: int
    window: Window | None = None
    layout: ShardLayout | None = None

    def __post_init__(self) -> None:
        if self.window is None:
            return
        self.window = self.window._replace(sources_of=None)
        rows, cells, values = self.window.entries.fetch()
        require(values.ndim == 1 and len(values) and values.dtype.kind == "f", "wrong values")
        require(cells.shape == (len(values), len(rows)) and cells.dtype == "u4", "wrong cells")
        require(len(self.window.new_ids) == len(rows) - 1, "wrong order")
        for column, mode_rows in zip(cells.T, rows, strict=True):
            require(mode_rows.ndim == 1 and all_below(mode_rows, 2**32), "wrong rows")
            require(all_below(column, len(mode_rows)), "a cell is out of range")


def fingerprint(config: Config) -> str:
    """Of the settings on which a partitioner and an aggregator have to agree."""
    return hashlib.sha256(msgspec.json.encode([config.events, config.settings])).hexdigest()[:16]
