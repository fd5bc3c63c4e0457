"""Arrow IPC batches, the events of bulk producers.

pyarrow reads them, as it checks every offset; polars ends the process on some damaged bytes.
"""

import struct
from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa

from tensortide.core.limits import MAX_ARROW_BYTES, MAX_ARROW_ROWS, MAX_ID_BYTES
from tensortide.errors import InputError
from tensortide.ingest.events.arrow_size import FILE_MARK, unpacked_bytes

ARROW_MARKS = (b"\xff\xff\xff\xff", FILE_MARK)
_DAMAGE = (
    pa.ArrowException,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    OSError,
    EOFError,
    ValueError,
    OverflowError,
    struct.error,
)
_READABLE = (
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_string_view,
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_boolean,
    pa.types.is_timestamp,
    pa.types.is_date,
    pa.types.is_decimal128,
    pa.types.is_null,
)


def read_batch(payload: bytes, fields: Sequence[str]) -> pl.DataFrame:
    """The fields of a message in the stream or the file format. An absent one is all null."""
    reader = pa.ipc.open_file if payload.startswith(FILE_MARK) else pa.ipc.open_stream
    try:
        if unpacked_bytes(payload) > MAX_ARROW_BYTES:
            raise InputError(f"the Arrow batch unpacks to more than {MAX_ARROW_BYTES:,} bytes")
        table = reader(payload, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
        return pl.DataFrame(list(_columns(table, fields)))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"not an Arrow batch: {str(error)[:200]}") from None


def _columns(table: pa.Table, fields: Sequence[str]) -> Iterator[pl.Series]:
    if not 0 <= table.num_rows <= MAX_ARROW_ROWS:
        raise InputError(f"an Arrow message holds at most {MAX_ARROW_ROWS:,} rows")
    table.validate()
    for field in fields:
        if (place := table.schema.get_field_index(field)) < 0:
            yield pl.Series(field, [], pl.String).clear(table.num_rows)
            continue
        column = table.column(place)
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if not any(is_kind(kind) for is_kind in _READABLE):
            raise InputError(f"column {field!r} is of type {kind}, not text, a number or a time")
        column.validate(full=True)
        if getattr(kind, "tz", None):
            column = column.cast(pa.timestamp(kind.unit, "UTC"))
        series = pl.Series(field, column)
        if pa.types.is_dictionary(column.type) or pa.types.is_string_view(kind):
            # Many rows may share one huge text. What is left of it is still too long for an id.
            series = series.cast(pl.String).str.head(MAX_ID_BYTES + 1)
        yield series


def rows_as_json(frame: pl.DataFrame) -> list[bytes]:
    """With times as Unix microseconds, which hold even those that no calendar does."""
    frame = frame.with_columns(pl.selectors.temporal().dt.epoch("us"))
    return frame.write_ndjson().encode().splitlines()
