"""Leaving out the events that the topics had of an id when it was erased."""

from collections.abc import Sequence

import numpy as np
from confluent_kafka import Message

from tensortide.erasure import tombstones
from tensortide.erasure.tombstones import Envelope, Tombstones
from tensortide.ingest.events.decoder import Decoded
from tensortide.state import State
from tensortide.store.redis_store import RedisStore


class ErasedEvents:
    """Of one epoch, since an erasure ends that."""

    def __init__(self, store: RedisStore, topics: list[str]) -> None:
        self._tombstones = Tombstones(store.load(tombstones.PARTS) or State())
        self._topics = topics

    def leave_out(self, decoded: Decoded, messages: Sequence[Message]) -> Decoded:
        """They count as filtered. The events' sources are positions in `messages`."""
        events, stones = decoded.events, self._tombstones
        if not (stones and len(events)):
            return decoded
        if events.times.min() > stones.last_copy and not self._reaches(messages):
            return decoded
        is_erased = stones.covered(events, lambda source: _envelope(messages[source]))
        filtered = decoded.filtered + int(is_erased.sum())
        return decoded._replace(events=events[~is_erased], filtered=filtered)

    def _reaches(self, messages: Sequence[Message]) -> bool:
        """Past the tombstones' offsets, no id has to be hashed."""
        partitions = np.fromiter(map(Message.partition, messages), np.int64)
        offsets = np.fromiter(map(Message.offset, messages), np.int64)
        return any(
            offsets[partitions == partition].min() < self._tombstones.reach(topic, partition)
            for partition in np.bincount(partitions).nonzero()[0].tolist()
            for topic in self._topics
        )


def _envelope(message: Message) -> Envelope:
    place = message.topic() or "", message.partition() or 0, message.offset() or 0
    return Envelope(*place, message.timestamp()[1])
