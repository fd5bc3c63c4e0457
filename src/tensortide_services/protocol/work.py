"""What workers are sent and what they answer. The bytes inside are `tensortide.sharding`'s.

Those of a round are wrapped in arrays, which the codec neither copies into a header nor out of it.
"""

import msgspec
import numpy as np


def wrapped(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)


class Packets(msgspec.Struct, tag=True):
    """From a partitioner: one shard's events, to keep until they are released."""

    epoch: str
    by_pane: dict[int, bytes]


class Round(msgspec.Struct, tag=True):
    id: str
    epoch: str
    panes: list[int] | None
    """In a batch's first round, what it consists of."""
    own: np.ndarray
    shared: np.ndarray | None
    """None if it comes as a Broadcast."""


class Broadcast(msgspec.Struct, tag=True):
    id: str
    shared: np.ndarray


class Fetch(msgspec.Struct, tag=True):
    """Asks for the packets themselves."""

    id: str
    epoch: str
    panes: list[int]


class Reminder(msgspec.Struct, tag=True):
    """Follows a request that has no answer yet. Its empty answer comes after any real one."""

    id: str


class Release(msgspec.Struct, tag=True):
    """These panes are done with, and so is every other epoch."""

    epoch: str
    panes: list[int]


class Answer(msgspec.Struct, tag=True):
    id: str
    partition: int
    parts: list[np.ndarray] | None = None
    """A round's one reply, or the packets. None if the worker has nothing to give."""


class Heartbeat(msgspec.Struct, tag=True):
    worker: str
    partitions: list[int]
