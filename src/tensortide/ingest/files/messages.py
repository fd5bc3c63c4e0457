"""A file's events as the messages from which the services read the very same events."""

import io
from collections.abc import Iterator

import numpy as np
import polars as pl

from tensortide.config.root import Config
from tensortide.ingest.cells import as_text
from tensortide.ingest.events.records import Reading, RecordReader
from tensortide.ingest.events.times import TimeReader
from tensortide.ingest.files.reading import FileEvents
from tensortide.ingest.mapping.plan import RecordMapping

_MESSAGES_AT_ONCE = 2**15
# Below Kafka's default limit of 1 MB a message.
_ARROW_BYTES = 850_000
_TIME, _EVENTS = "\0time", "\0events"


def as_messages(
    config: Config, found: FileEvents, arrow: bool = False
) -> Iterator[tuple[list[bytes], int]]:
    """Some messages at a time, in time order, each lot with its number of events.

    They have the fields that `config` reads. The file may have been read with more expressions.
    """
    plan = RecordMapping(config.events)
    reader = found.file.reader(found.config)
    readings = (reading for _, reading in found.file.readings(reader))
    parts = [_records(config, plan, reader, one) for one in readings if len(one.events)]
    records = pl.concat(parts, how="vertical_relaxed").sort(_TIME, maintain_order=True)
    for lot in records.iter_slices(_MESSAGES_AT_ONCE):
        frame = lot.drop(_TIME, _EVENTS)
        yield _arrow_batches(frame) if arrow else _json_objects(frame), int(lot[_EVENTS].sum())


def _records(
    config: Config, plan: RecordMapping, reader: RecordReader, reading: Reading
) -> pl.DataFrame:
    """What the file spells in its own way goes as the services spell it."""
    own, mapped, events = config.events, reading.mapped, reading.events
    times, columns = TimeReader(own.calendar(), own.time_format), {}
    for name in plan.inputs:
        is_plain = name not in plan.computed_from and name not in own.modes
        if is_plain and name in reading.times:
            columns[name] = times.write(reading.times[name][events.sources])
        elif is_plain and name == own.value:
            columns[name] = pl.Series(events.values)
        else:
            column = (mapped.inputs[name] if name in own.fields else mapped[name])[events.sources]
            if name in plan.numbers and column.dtype == pl.String:
                column = reader.read_numbers(column, mapped)
            columns[name] = column if name in plan.lists else as_text(column)
    counts = np.ones(len(events), np.int64)
    frame = pl.DataFrame(columns | {_TIME: pl.Series(events.times), _EVENTS: pl.Series(counts)})
    if plan.exploded:
        inner = [name for name in plan.inputs if plan.is_element(name)]
        element = frame[plan.exploded] if inner == [plan.exploded] else _element(frame, inner, plan)
        one = element.reshape((len(frame), 1)).arr.to_list().alias(plan.exploded)
        return pl.DataFrame([*(column for column in frame if column.name not in inner), one])
    if own.explode:
        # The services compute the list again, so each record goes once.
        _, firsts, counts = np.unique(mapped.origins(events.sources), True, return_counts=True)
        return frame[firsts].with_columns(pl.Series(_EVENTS, counts))
    return frame


def _element(frame: pl.DataFrame, names: list[str], plan: RecordMapping) -> pl.Series:
    fields = {name.removeprefix(f"{plan.exploded}."): frame[name] for name in names}
    return pl.DataFrame(fields).to_struct()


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
