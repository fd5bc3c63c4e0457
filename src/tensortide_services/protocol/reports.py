"""What the aggregator asks of the partitioners, through Redis, and what they report to it."""

import hashlib
from typing import Literal

import msgspec

from tensortide.config.root import Config
from tensortide.sharding.routing import Routing
from tensortide.state.schema.pipeline import Cursor, Position
from tensortide_services.protocol.ranges import Range

Origin = Literal["none", "topics", "inherited"]
"""Where the stored model's history is from. Kafka is told, in case Redis loses the model."""


class Plan(msgspec.Struct, frozen=True):
    """One epoch. It replays from a commit, and ends when anything fails or a member changes."""

    epoch: str
    settings: str
    cursors: dict[int, Cursor]
    """By source."""
    waiting: list[Range]
    routing: Routing | None
    """None sends the events to the aggregator."""
    work_partitions: list[int]
    """For each shard of the routing."""


class Pace(msgspec.Struct, frozen=True):
    """Renewed several times a second."""

    kafka: str = ""
    """The identity of the aggregator's cluster."""
    epoch: str = ""
    """Empty while there is nothing to read."""
    clock: float = 0.0
    """The aggregator's, in Unix seconds."""
    offsets: dict[int, int] = {}
    """By source, how far the aggregator has taken events in."""
    origin: Origin = "none"
    is_replaying: bool = True
    gap: str | None = None

    def says_more_than(self, earlier: "Pace") -> bool:
        """Whether anything but the clock has changed."""
        return msgspec.structs.replace(self, clock=earlier.clock) != earlier


class Pane(msgspec.Struct, array_like=True):
    """A micro-batch's events of one window."""

    id: int
    window: int
    first: int
    last: int
    """Offsets."""
    events: int
    dead: int = 0
    """Others, which a run that was never committed has dead-lettered."""
    packet: bytes | None = None
    """The events, unless the workers have them."""
    shards: list[int] = []
    """Those that have any."""


class MicroBatch(msgspec.Struct, array_like=True):
    """Consecutive messages, of which only the last may move the watermark to another window."""

    panes: list[Pane]
    end: Position | None
    """None for waiting events that are replayed."""
    rejected: int = 0
    all_read_at: float = 0.0
    """If not 0: when `Pace.clock` was this, the partition held nothing further."""


class Report(msgspec.Struct, array_like=True):
    source: int
    reader: str
    number: int
    """Counts the reader's reports, so that a lost one and a change of reader are both seen."""
    micro_batches: list[MicroBatch]


class Reports(msgspec.Struct, tag=True):
    epoch: str
    reports: list[Report]


class LogChanged(msgspec.Struct, tag=True):
    """A partition no longer holds the next offset, or holds another message than was read."""

    epoch: str
    source: int
    rewritten_offset: int | None = None


class SkipGap(msgspec.Struct, tag=True):
    gap: str


def fingerprint(config: Config) -> str:
    """Of the settings on which a partitioner and an aggregator have to agree.

    The rank is none of them, as each may name the one from before or after a resize.
    """
    settings = config.with_rank(1).settings
    return hashlib.sha256(msgspec.json.encode([config.events, settings])).hexdigest()[:16]
