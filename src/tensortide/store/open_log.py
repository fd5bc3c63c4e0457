"""The log in Redis of the latest events that no commit has learnt. docs/storage.md describes it.

It is scratch. Partitioners append to it, the aggregator trims it, and each reader leaves out what
its own version of the model has learnt.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tensortide.store.connection import Connection

MOST_BYTES = 48 * 2**20
"""Beyond this, the oldest events make room."""
BLOCK_BYTES = 2**17
_REPLY_BYTES = 2**21


@cache
def record_type(modes: int) -> np.dtype:
    """One event. Its ids' bytes lie apart, and `keys` are their CRC-32s."""
    scalars: list[Any] = [("start", "<i8"), ("offset", "<i8"), ("source", "<u4"), ("value", "<f4")]
    return np.dtype([*scalars, ("keys", "<u4", (modes,)), ("lengths", "<u2", (modes,))])


class LogPlace(NamedTuple):
    """How far a reader has come."""

    generation: str = ""
    block: int = 0
    record_bytes: int = 0
    id_bytes: int = 0
    last_record: bytes = b""


class LogBlock(NamedTuple):
    """All of a block, or what has been added to it."""

    number: int
    records: np.ndarray
    ids: bytes


class LogNews(NamedTuple):
    place: LogPlace
    goes_on: bool
    """If not, what was read before is void."""
    blocks: list[LogBlock]
    alerts: bytes
    stamp: str
    """That of the model in Redis once all this had been read."""


def read_open_log(connection: Connection, place: LogPlace, enough: int = 0) -> LogNews:
    """What has been added since `place`; one round trip unless that is much.

    With `enough`, it skips the blocks before the latest so many bytes of records.
    """
    goes_on, blocks = True, list[LogBlock]()
    while True:
        stamp, alerts, *log = connection.run("open_read", _REPLY_BYTES, enough, *place)
        # Or fast writers would make it begin again for ever.
        enough = 0
        if not log:
            return LogNews(LogPlace(), False, [], alerts, stamp.decode())
        generation, modes, follows, *parts = log
        if not follows:
            place, goes_on, blocks = LogPlace(generation.decode()), False, []
        kind = record_type(int(modes))
        for number, records, ids in zip(
            map(int, parts[::3]), parts[1::3], parts[2::3], strict=True
        ):
            before = place if number == place.block else LogPlace()
            sizes = before.record_bytes + len(records), before.id_bytes + len(ids)
            place = LogPlace(place.generation, number, *sizes, records[-kind.itemsize :])
            block = LogBlock(number, np.frombuffer(records, kind), ids)
            # Otherwise Redis has evicted the ids.
            if block.records["lengths"].sum() == len(ids):
                blocks.append(block)
        if sum(map(len, parts)) < _REPLY_BYTES:
            return LogNews(place, goes_on, blocks, alerts, stamp.decode())


def read_open_alerts(connection: Connection) -> tuple[bytes, str]:
    """A JSON list, and the stamp of the model in Redis."""
    stamp, alerts, *_ = connection.run("open_read", 0, 0, *LogPlace())
    return alerts, stamp.decode()


def begin_open_log(
    connection: Connection, writer: int, epoch: str, basis: str, settled: int, modes: int
) -> None:
    """Let this epoch's partitioners write. The log starts afresh if it has another `basis`, or was
    trimmed for a model that had applied or rejected more events than `settled`."""
    connection.run("open_write", "begin", writer, epoch, basis, settled, modes)


def clear_open_log(connection: Connection) -> None:
    """Nobody can write to it again before the next epoch."""
    connection.run("open_write", "clear")


def append_to_open_log(
    connection: Connection,
    epoch: str,
    spans: Mapping[int, tuple[int, int]],
    pieces: Sequence[tuple[bytes, bytes]],
) -> tuple[bool, dict[int, int]] | None:
    """Add records and their ids, unless the log has gone beyond the start of some source's span.

    Returns whether they were added, and how far each source has come; None to a past epoch.
    """
    listed = msgspec.json.encode({source: list(map(str, span)) for source, span in spans.items()})
    reply = connection.run(
        "open_write", "append", epoch, BLOCK_BYTES, MOST_BYTES, listed, *chain(*pieces)
    )
    if reply is None:
        return None
    numbers = list(map(int, reply[1]))
    return bool(reply[0]), dict(zip(numbers[::2], numbers[1::2], strict=True))


def trim_open_log(
    connection: Connection, epoch: str, settled: int, needed: list[list[int]]
) -> None:
    """Drop the blocks that hold no needed offset, without reading their events.

    For each source, ascending offsets say in turn where needed ones begin, stop and begin again.
    """
    connection.run("open_write", "trim", epoch, settled, msgspec.json.encode(needed))


def blank_ids(connection: Connection, epoch: str, block: LogBlock, is_kept: np.ndarray) -> None:
    """Zero the ids of the other events of a block, which must have been read from its start."""
    ids = np.frombuffer(block.ids, np.uint8) * is_kept.repeat(block.records["lengths"].sum(1, int))
    connection.run("open_write", "blank", epoch, block.number, ids.tobytes())


def write_open_alerts(connection: Connection, epoch: str, alerts: bytes) -> None:
    connection.run("open_write", "alert", epoch, alerts)
