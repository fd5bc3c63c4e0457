"""Source messages as columns, so that the client's object for each can be freed at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np
from confluent_kafka import Message

Place = tuple[str, int]
"""A topic and a partition."""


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
    def joining(cls, parts: Sequence["MessageColumns"]) -> "MessageColumns":
        """One or more."""
        return cls(
            parts[0].topics,
            np.concatenate([part.origins for part in parts]),
            np.concatenate([part.offsets for part in parts]),
            np.concatenate([part.stamps for part in parts]),
            np.concatenate([part.leader_epochs for part in parts]),
            list(chain.from_iterable(part.values for part in parts)),
            list(chain.from_iterable(part.keys for part in parts)),
        )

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
    if count and (origins == origins[0]).all():
        first, last = messages[0], messages[-1]
        start, epoch = first.offset() or 0, first.leader_epoch()
        if last.offset() == start + count - 1 and last.leader_epoch() == epoch:
            return np.arange(start, start + count), np.full(count, epoch or 0)
    epochs = np.fromiter([message.leader_epoch() or 0 for message in messages], np.int64, count)
    return np.fromiter(map(Message.offset, messages), np.int64, count), epochs
