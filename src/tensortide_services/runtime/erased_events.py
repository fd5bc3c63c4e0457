"""Leaving out the events that the topics had of an id when it was erased."""

from collections.abc import Mapping
from functools import partial

from tensortide.erasure import tombstones
from tensortide.erasure.tombstones import Envelope, Tombstones
from tensortide.ingest.events.decoder import Decoded
from tensortide.state import State
from tensortide.store.redis_store import RedisStore
from tensortide_services.kafka.message_columns import MessageColumns


class ErasedEvents:
    """Of one epoch, since an erasure ends that."""

    def __init__(self, store: RedisStore) -> None:
        self._tombstones = Tombstones(store.load(tombstones.PARTS) or State())

    def leave_out(
        self, decoded: Decoded, messages: MessageColumns, topic_ids: Mapping[str, str]
    ) -> Decoded:
        """They count as filtered. The events' sources are positions in `messages`."""
        events, stones = decoded.events, self._tombstones
        if not (stones and len(events)):
            return decoded
        if events.times.min() > stones.last_copy and not self._reaches(messages, topic_ids):
            return decoded
        is_erased = stones.covered(events, partial(_envelope, messages, topic_ids))
        filtered = decoded.filtered + int(is_erased.sum())
        return decoded._replace(events=events[~is_erased], filtered=filtered)

    def _reaches(self, messages: MessageColumns, topic_ids: Mapping[str, str]) -> bool:
        """Past the tombstones' offsets, no id has to be hashed."""
        return any(
            messages.offsets.item(positions[0])
            < self._tombstones.reach(topic_ids[topic], partition)
            for (topic, partition), positions in messages.by_place().items()
        )


def _envelope(messages: MessageColumns, topic_ids: Mapping[str, str], position: int) -> Envelope:
    (topic, partition), (offset, _, stamp) = messages.place(position), messages.identity(position)
    return Envelope(topic_ids[topic], partition, offset, stamp)
