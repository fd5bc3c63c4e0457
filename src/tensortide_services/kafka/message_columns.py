"""Source messages as columns, so that the client's object for each can be freed at once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
from confluent_kafka import Message

Place = tuple[str, int]
"""A topic and a partition."""

_WORTH_A_RUN = 32


@dataclass(frozen=True, slots=True)
class MessageColumns:
    topics: Sequence[str]
    """All that the messages may be from."""
    origins: np.ndarray
    """A number for each message's place."""
    offsets: np.ndarray
    stamps: np.ndarray
    """Unix milliseconds, and -1 for none."""
    leader_epochs: np.ndarray
    """0 for none."""
    values: list[bytes | None]
    keys: list[bytes | None]
    """Empty unless they were asked for."""

    @classmethod
    def of(cls, messages: list[Message], topics: Sequence[str], keys: bool) -> "MessageColumns":
        count = len(messages)
        origins = np.fromiter(map(Message.partition, messages), np.int64, count)
        if len(topics) > 1:
            numbers = map(topics.index, map(Message.topic, messages))
            origins = origins * len(topics) + np.fromiter(numbers, np.int64, count)
        offsets, leader_epochs = _log_positions(messages, origins)
        return cls(
            topics,
            origins,
            offsets,
            np.fromiter([message.timestamp()[1] for message in messages], np.int64, count),
            leader_epochs,
            list(map(Message.value, messages)),
            list(map(Message.key, messages)) if keys else [],
        )

    @classmethod
    def joining(cls, parts: Iterable["MessageColumns"]) -> "MessageColumns":
        """One or more. A part's payloads are taken as it comes, while they are in cache."""
        numbers, values, keys = [], list[bytes | None](), list[bytes | None]()
        for part in parts:
            numbers.append((part.origins, part.offsets, part.stamps, part.leader_epochs))
            values += part.values
            keys += part.keys
        origins, offsets, stamps, epochs = map(np.concatenate, zip(*numbers, strict=True))
        return cls(part.topics, origins, offsets, stamps, epochs, values, keys)

    def __len__(self) -> int:
        return len(self.offsets)

    def where(self, mask: np.ndarray) -> "MessageColumns":
        chosen = mask.tolist()
        return MessageColumns(
            self.topics,
            self.origins[mask],
            self.offsets[mask],
            self.stamps[mask],
            self.leader_epochs[mask],
            list(compress(self.values, chosen)),
            list(compress(self.keys, chosen)),
        )

    def after(self, count: int) -> "MessageColumns":
        """All but the first so many."""
        return self.where(np.arange(len(self)) >= count)

    def place(self, position: int) -> Place:
        partition, topic = divmod(self.origins.item(position), len(self.topics))
        return self.topics[topic], partition

    def by_place(self, count: int | None = None) -> dict[Place, np.ndarray]:
        """The positions of the messages, or of the first `count`."""
        origins = self.origins[:count]
        groups = (np.flatnonzero(origins == each) for each in np.bincount(origins).nonzero()[0])
        return {self.place(positions.item(0)): positions for positions in groups}

    def identity(self, position: int) -> tuple[int, int, int]:
        """As `Position.last_message`."""
        epoch = self.leader_epochs.item(position)
        return self.offsets.item(position), epoch, self.stamps.item(position)


def _log_positions(messages: list[Message], origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and leader epochs. Both only rise in a partition, so a run's ends may tell them."""
    count = len(messages)
    bounds = [0, *(np.flatnonzero(origins[1:] != origins[:-1]) + 1).tolist(), count]
    if count >= _WORTH_A_RUN * len(bounds):
        runs = [_run(messages, first, stop) for first, stop in pairwise(bounds)]
        if None not in runs:
            shifts, epochs = np.array(runs).T.repeat(np.diff(bounds), axis=1)
            return shifts + np.arange(count), epochs
    epochs = np.fromiter([message.leader_epoch() or 0 for message in messages], np.int64, count)
    return np.fromiter(map(Message.offset, messages), np.int64, count), epochs


def _run(messages: list[Message], first: int, stop: int) -> tuple[int, int] | None:
    """What positions lack of being offsets, and the leader epoch, if both are the same for all."""
    one, last = (
        ((messages[n].offset() or 0) - n, messages[n].leader_epoch() or 0)
        for n in (first, stop - 1)
    )
    return one if one == last else None
