"""Leaving out the events of a topic that a restored model has already learnt from a file."""

import logging
from collections import Counter

import numpy as np

from tensortide.coverage import Coverage
from tensortide.ingest.events.decoder import Decoded
from tensortide.state import State
from tensortide.state.schema.coverage import COVERED_SPANS, NEWEST_EVENTS
from tensortide.store.copies import find_copies
from tensortide.store.redis_store import RedisStore
from tensortide_services.kafka.message_columns import MessageColumns
from tensortide_services.runtime.throttle import Throttle

log = logging.getLogger(__name__)


class Overlap:
    """Every process gets the same answer for a message, and gets it again on a replay."""

    def __init__(self, store: RedisStore) -> None:
        self._connection = store.connection
        self._coverage = Coverage(store.load((COVERED_SPANS.part, NEWEST_EVENTS.part)) or State())
        self._left_out, self._reports = 0, Throttle(10.0)

    def leave_out(self, decoded: Decoded, messages: MessageColumns) -> tuple[Decoded, np.ndarray]:
        """The copies count as filtered. The events' sources are positions in `messages`.

        Also takes out the events that may be copies or new, and gives their sources.
        """
        events, coverage = decoded.events, self._coverage
        if coverage.last_time is None or not (events.times <= coverage.last_time).any():
            return decoded, events.sources[:0]
        equal, fingerprints, counts = coverage.among_newest(events)
        places = _places(messages, events.sources[equal].tolist(), fingerprints.tolist())
        is_copy = np.zeros(len(events), bool)
        is_copy[equal] = find_copies(
            self._connection, fingerprints.tolist(), counts.tolist(), places
        )
        # A topic that begins amid the file's last date has new events that equal the file's.
        is_doubtful = np.where(
            is_copy, events.times == coverage.last_time, coverage.in_spans(events)
        )
        is_copy &= ~is_doubtful
        copies = int(is_copy.sum())
        self._left_out += copies
        if copies and self._reports.is_due():
            text = "leaving out events that the restored model learnt from its file: %d so far"
            log.warning(text, self._left_out)
        new, filtered = events[~(is_copy | is_doubtful)], decoded.filtered + copies
        return decoded._replace(events=new, filtered=filtered), events.sources[is_doubtful]


def _places(messages: MessageColumns, sources: list[int], fingerprints: list[int]) -> list[str]:
    """Equal events in one message are numbered."""
    places, numbers = [], Counter[tuple[int, int]]()
    for twins in zip(sources, fingerprints, strict=True):
        (topic, partition), offset = messages.place(twins[0]), messages.offsets.item(twins[0])
        numbers[twins] += 1
        places.append(f"{topic}:{partition}:{offset}:{numbers[twins]}")
    return places
