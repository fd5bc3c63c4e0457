"""Kafka messages as events. A replay gets the same from each message."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from confluent_kafka import Message

from tensortide.core.calendar import DAY
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.decoder import Decoded, Decoder, Reject
from tensortide.state.schema.pipeline import FOREVER, Cursor
from tensortide.store.redis_store import RedisStore
from tensortide_services.kafka.message_columns import MessageColumns
from tensortide_services.kafka.schema_registry import RegistryUnavailableError, translator
from tensortide_services.runtime.erased_events import ErasedEvents
from tensortide_services.runtime.overlap import Overlap
from tensortide_services.runtime.service import Service

_FAR_FUTURE = DAY
_ROWS_AT_ONCE = 200_000
_TOO_NEW = "is more than a day after the time at which it was sent"
_MAY_REPEAT = "lies in the restored model's file, which may or may not have had this event"


class Refusal(NamedTuple):
    reject: Reject
    kind: str
    events: int = 1


class DecodedMessages(NamedTuple):
    """Sources are positions among the messages."""

    taken: int
    """How many of the messages it covers. Compressed batches are unpacked a few at a time."""
    events: Events
    believed_times: np.ndarray
    """No later than the message was sent, so that one sender's fast clock moves no watermark."""
    refusals: list[Refusal]
    filtered: int


class MessageDecoder:
    def __init__(self, service: Service, store: RedisStore) -> None:
        self._service, self._store, self._overlap = service, store, Overlap(store)
        self._erased = ErasedEvents(store)
        self._decoder = Decoder(service.config, translator(service.config))
        self._topics = service.config.source_topics
        self._topic_ids: dict[str, str] = {}

    def reload(self) -> None:
        """A model may have been restored since, or ids erased."""
        self._overlap = Overlap(self._store)
        self._erased = ErasedEvents(self._store)

    def identify_topics(self, cursors: Iterable[Cursor]) -> None:
        """Tell it which logs the coming messages are from."""
        self._topic_ids = {cursor.topic: cursor.topic_id for cursor in cursors}

    def columns(self, messages: list[Message]) -> MessageColumns:
        return MessageColumns.of(messages, self._topics, self._decoder.needs_keys)

    def decode_first(self, messages: MessageColumns) -> DecodedMessages:
        (decoded, taken), stamps = self._decode(messages), messages.stamps
        decoded = self._erased.leave_out(decoded, messages, self._topic_ids)
        (events, rejects, filtered), doubtful = self._overlap.leave_out(decoded, messages)
        refusals = [Refusal(reject, reject.kind) for reject in rejects]
        refusals += self._refuse(messages, doubtful, "overlap", _MAY_REPEAT)
        if self._decoder.calendar.counts_steps:
            return DecodedMessages(taken, events, events.times, refusals, filtered)
        latest = (FOREVER - _FAR_FUTURE) // 1000
        sent = 1000 * np.where(stamps > 0, np.minimum(stamps, latest), latest)[events.sources]
        if (is_future := events.times > sent + _FAR_FUTURE).any():
            refusals += self._refuse(messages, events.sources[is_future], "future", _TOO_NEW)
            events, sent = events[~is_future], sent[~is_future]
        return DecodedMessages(taken, events, np.minimum(events.times, sent), refusals, filtered)

    def _refuse(
        self, messages: MessageColumns, sources: np.ndarray, kind: str, cause: str
    ) -> list[Refusal]:
        """For their times. `sources` has the message of each such event."""
        field = self._service.config.events.time
        reason = f"field {field!r} {cause}"
        return [
            Refusal(Reject(source, field, reason, messages.values[source]), kind, count)
            for source, count in Counter(sources.tolist()).items()
        ]

    def _decode(self, messages: MessageColumns) -> tuple[Decoded, int]:
        columns = messages.values, messages.keys, messages.stamps
        while True:
            try:
                decoded = self._decoder.decode_first(*columns, _ROWS_AT_ONCE)
            except RegistryUnavailableError as error:
                self._service.health.wait_for("the Schema Registry", str(error))
                self._service.sleep(1)
            else:
                self._service.health.found("the Schema Registry")
                return decoded
