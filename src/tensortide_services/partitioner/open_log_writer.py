"""Copying the events that a partitioner reads to the log of open events, at a bounded cost."""

import logging
import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from tensortide.errors import StoreError
from tensortide.ingest.events.batch import Events
from tensortide.kernels.texts import crc32s
from tensortide.sharding.texts import buffers_of
from tensortide.store.connection import Connection
from tensortide.store.open_log import BLOCK_BYTES, MOST_BYTES, append_to_open_log, record_type
from tensortide_services.runtime.metrics import Metrics

log = logging.getLogger(__name__)

_SHORTEST_REST, _LONGEST_REST, _REST_AFTER_FAILURE = 0.05, 1.0, 1.0
_REST_PER_CPU_SECOND = 10
_EVENTS_PER_REQUEST = 2**15


class OpenLogWriter:
    """For one epoch. The log gets each event once, however often it is read."""

    def __init__(self, connection: Connection, epoch: str, modes: int, metrics: Metrics) -> None:
        self._connection, self._epoch, self._metrics = connection, epoch, metrics
        self._most = MOST_BYTES // (record_type(modes).itemsize + modes)
        self._unsent: deque[tuple[int, Events]] = deque()
        self._unsent_events = 0
        self._reached: dict[int, int] | None = None
        self._due, self._has_failed = 0.0, False

    def add(self, source: int, events: Events, unread: float) -> None:
        """Whole messages, with offsets as sources. About `unread` events are still to be read."""
        # Those would push these out of the log anyway, so a backlog costs nothing.
        if len(events) and unread < self._most:
            self._unsent.append((source, events))
            self._unsent_events += len(events)
        while self._unsent_events > self._most and len(self._unsent) > 1:
            self._unsent_events -= len(self._unsent.popleft()[1])

    def send_if_due(self) -> None:
        if not self._unsent or time.monotonic() < self._due:
            return
        began = time.thread_time()
        try:
            with self._metrics.timing("show"):
                while self._unsent:
                    self._send_some()
        except StoreError as error:
            if not self._has_failed:
                log.warning("the open windows are not shown for now: %s", error)
            self._due, self._has_failed = time.monotonic() + _REST_AFTER_FAILURE, True
            return
        rest = _REST_PER_CPU_SECOND * (time.thread_time() - began)
        self._due = time.monotonic() + min(max(rest, _SHORTEST_REST), _LONGEST_REST)
        self._has_failed = False

    def _send_some(self) -> None:
        """The first request only asks how far the log has come."""
        spans: dict[int, tuple[int, int]] = {}
        pieces: list[tuple[bytes, bytes]] = []
        batches = size = 0
        for source, events in self._unsent:
            if self._reached is None or size >= _EVENTS_PER_REQUEST:
                break
            reached = self._reached.get(source, 0)
            if len(new := events[events.sources.searchsorted(reached) :]):
                spans[source] = reached, new.sources.item(-1) + 1
                pieces += as_records(source, new)
            batches, size = batches + 1, size + len(new)
        reply = append_to_open_log(self._connection, self._epoch, spans, pieces)
        if reply is None:
            batches = len(self._unsent)
        else:
            is_added, self._reached = reply
            batches *= is_added
        for _ in range(batches):
            self._unsent_events -= len(self._unsent.popleft()[1])


def as_records(source: int, events: Events) -> Iterator[tuple[bytes, bytes]]:
    """Records and their ids, about a block at a time."""
    records = np.empty(len(events), record_type(len(events.ids)))
    records["start"], records["offset"] = events.starts, events.sources
    records["source"], records["value"] = source, events.values
    texts = [ids.texts() for ids in events.ids]
    for mode, column in enumerate(texts):
        offsets, data = buffers_of(column)
        records["keys"][:, mode] = crc32s(offsets, data)
        records["lengths"][:, mode] = np.diff(offsets)
    offsets, data = buffers_of(sum(texts[1:], texts[0]))
    step = max(BLOCK_BYTES * len(records) // (records.nbytes + len(data)), 1) + 1
    for first in range(0, len(records), step):
        stop = min(first + step, len(records))
        yield records[first:stop].tobytes(), data[offsets[first] : offsets[stop]].tobytes()
