"""Copying the events that a partitioner reads to the log of open events, at a bounded cost."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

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
_BYTES_PER_REQUEST = 2**21
# What its objects take. Counting that also keeps a request within the arguments that Lua unpacks.
_BYTES_PER_PIECE = 2048


class _Piece(NamedTuple):
    """Whole messages of one source, as the log holds them."""

    source: int
    records: np.ndarray
    ids: np.ndarray
    bounds: np.ndarray
    """Where in `ids` those of each event begin, and where the last end."""

    @property
    def size(self) -> int:
        return self.records.nbytes + self.ids.nbytes

    @property
    def memory(self) -> int:
        return self.size + _BYTES_PER_PIECE

    def blocks(self, first: int) -> Iterator[tuple[bytes, bytes]]:
        """Records and their ids from this event on, about a block at a time."""
        _, records, ids, bounds = self
        step = max(BLOCK_BYTES * len(records) // self.size, 1) + 1
        for start in range(first, len(records), step):
            stop = min(start + step, len(records))
            yield records[start:stop].tobytes(), ids[bounds[start] : bounds[stop]].tobytes()


class OpenLogWriter:
    """For one epoch. The log gets each event once, however often it is read.

    `share` is the part of all source partitions that this partitioner reads.
    """

    def __init__(
        self, connection: Connection, epoch: str, modes: int, metrics: Metrics, share: float = 1.0
    ) -> None:
        self._connection, self._epoch, self._metrics = connection, epoch, metrics
        self._share, self._bytes_per_event = share, float(record_type(modes).itemsize + modes)
        self._unsent: deque[_Piece] = deque()
        self._unsent_bytes = 0
        self._reached: dict[int, int] | None = None
        self._due, self._has_failed = 0.0, False

    def add(self, source: int, events: Events, unread: float) -> None:
        """Whole messages, with offsets as sources. About `unread` events are still to be read."""
        # Those, with the other partitioners', would push these out of the log anyway.
        if len(events) and unread * self._bytes_per_event < self._share * MOST_BYTES:
            self._unsent.append(piece := _encoded(source, events))
            self._unsent_bytes += piece.memory
            self._bytes_per_event = piece.size / len(events)
        while self._unsent_bytes > MOST_BYTES and len(self._unsent) > 1:
            self._unsent_bytes -= self._unsent.popleft().memory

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
        blocks: list[tuple[bytes, bytes]] = []
        pieces = size = 0
        while (
            self._reached is not None and pieces < len(self._unsent) and size < _BYTES_PER_REQUEST
        ):
            piece, pieces = self._unsent[pieces], pieces + 1
            reached, offsets = self._reached.get(piece.source, 0), piece.records["offset"]
            if reached <= offsets[-1]:
                spans[piece.source] = reached, offsets.item(-1) + 1
                blocks += piece.blocks(int(offsets.searchsorted(reached)))
                size += piece.memory
        reply = append_to_open_log(self._connection, self._epoch, spans, blocks)
        if reply is None:
            pieces = len(self._unsent)
        else:
            is_added, self._reached = reply
            pieces *= is_added
        for _ in range(pieces):
            self._unsent_bytes -= self._unsent.popleft().memory


def _encoded(source: int, events: Events) -> _Piece:
    records = np.empty(len(events), record_type(len(events.ids)))
    records["start"], records["offset"] = events.starts, events.sources
    records["source"], records["value"] = source, events.values
    texts = [ids.texts() for ids in events.ids]
    for mode, column in enumerate(texts):
        offsets, data = buffers_of(column)
        records["keys"][:, mode] = crc32s(offsets, data)
        records["lengths"][:, mode] = np.diff(offsets)
    bounds, ids = buffers_of(sum(texts[1:], texts[0]))
    return _Piece(source, records, ids, bounds)
