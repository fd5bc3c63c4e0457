"""What the services store with each commit: where in the source topics to go on."""

import msgspec

from tensortide.state.keys import ArrayKey, Rows, ValueKey

NEVER, FOREVER = -(2**63), 2**63 - 1


class Position(msgspec.Struct, frozen=True, array_like=True):
    """A place in one partition."""

    offset: int = 0
    """Before it, an event is applied, rejected, or listed in WAITING."""
    last_message: tuple[int, int, int] | None = None
    """The offset, leader epoch and timestamp by which the log is known to be the same."""
    watermark: list[int] = []


class Cursor(msgspec.Struct, frozen=True, omit_defaults=True):
    topic: str
    """Empty, like the id, if format 1 stored it."""
    topic_id: str
    partition: int
    position: Position = Position()
    loss: str | None = None
    """What Kafka was found to have lost. It stays until a partitioner is told to skip it."""


class Closing(msgspec.Struct, frozen=True):
    """How far windows have closed. Times are starts of windows."""

    low_watermark: int = NEVER
    """What all partitions had passed when they were last compared."""
    highest: int = NEVER
    """The furthest that time has come, which a backfill does not lower."""
    due: int = NEVER
    """Waiting events before it have to be learnt before any more are taken in."""
    rewound: list[int] = []
    """The sources that have gone back behind the low watermark since."""
    jumped: list[int] = []
    """Those that have jumped far ahead, and have not yet shown that they stay there."""


class Waiting(msgspec.Struct, frozen=True):
    """The events that have been read and are not learnt yet."""

    events: int
    oldest_window: str
    reason: str
    """Why that window has not closed."""

    def __str__(self) -> str:
        return (
            f"{self.events:,} events wait; the oldest window is {self.oldest_window}: {self.reason}"
        )


class Rejection(msgspec.Struct, frozen=True, array_like=True):
    """Events of one window that will not be learnt."""

    source: int
    first: int
    last: int
    """Offsets."""
    window: int
    events: int
    kind: str
    reason: str


class Checkpoint(msgspec.Struct, frozen=True):
    commit: str
    """Names the whole history up to here."""
    cluster: str = ""
    cursors: list[Cursor] = []
    """A partition's place in this list, which never changes, is its number as a source."""
    closing: Closing = Closing()
    to_replay: int = 0
    """The events in WAITING, all of which a replay has to find again."""
    waiting: Waiting | None = None
    is_inherited: bool = False
    """Whether the model has history that the topics could not give again."""
    horizon: int = FOREVER
    """The waiting events of later windows are strays."""
    rejections: list[Rejection] = []
    """Those that may lack their letters, and are not counted yet."""

    @property
    def loss(self) -> str | None:
        return "; ".join(cursor.loss for cursor in self.cursors if cursor.loss) or None


CHECKPOINT = ValueKey("pipeline", Checkpoint)
"""Absent from a model that no service has written."""
WAITING = ArrayKey("pipeline/waiting", Rows.OTHER)
"""Which events wait. An int64 row holds a source, its first and last offset, the first and last
window start, the Unix second since which they have waited, and how many they are, if known."""
APPLIED_AT = ValueKey("applied_at", float)
"""When the aggregator last learnt a window, in Unix seconds."""
