"""A file's events as the messages from which the services read the very same events."""

import io
from collections.abc import Iterator

import polars as pl

from tensortide.config.root import Config
from tensortide.ingest.events.times import TimeReader
from tensortide.ingest.files.reading import FileEvents

_EVENTS_AT_ONCE = 2**15
# Below Kafka's default limit of 1 MB a message.
_ARROW_BYTES = 850_000


def as_messages(
    config: Config, found: FileEvents, arrow: bool = False
) -> Iterator[tuple[list[bytes], int]]:
    """Some messages at a time, in time order, each lot with its number of events."""
    times = TimeReader(config.events.calendar(), config.events.time_format)
    order = found.events.times.argsort(kind="stable")
    for first in range(0, len(order), _EVENTS_AT_ONCE):
        events = found.events[order[first : first + _EVENTS_AT_ONCE]]
        columns = {f: times.write(read[events.sources]) for f, read in found.times.items()}
        if config.events.value:
            columns[config.events.value] = pl.Series(events.values)
        for mode, ids in zip(config.events.sources, events.ids, strict=True):
            if not mode.part:
                columns[mode.field] = ids.texts()
        frame = pl.DataFrame(columns)
        yield _arrow_batches(frame) if arrow else _json_objects(frame), len(frame)


def _json_objects(frame: pl.DataFrame) -> list[bytes]:
    iso = pl.col(pl.Datetime("us", "UTC")).dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ")
    return frame.with_columns(iso).write_ndjson().encode().splitlines()


def _arrow_batches(frame: pl.DataFrame) -> list[bytes]:
    batch = io.BytesIO()
    frame.write_ipc_stream(batch, compat_level=pl.CompatLevel.oldest())
    if batch.tell() <= _ARROW_BYTES or len(frame) == 1:
        return [batch.getvalue()]
    pieces = frame.iter_slices(-(-len(frame) // (batch.tell() // _ARROW_BYTES + 1)))
    return [payload for piece in pieces for payload in _arrow_batches(piece)]
