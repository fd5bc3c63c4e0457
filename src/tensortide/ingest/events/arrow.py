"""Arrow IPC batches, the events of bulk producers.

pyarrow reads them, as it checks every offset; polars ends the process on some damaged bytes.
"""

import struct
from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from tensortide.core.limits import MAX_ARROW_BYTES, MAX_ARROW_ROWS, MAX_ID_BYTES
from tensortide.errors import InputError
from tensortide.ingest.cells import as_text
from tensortide.ingest.events.arrow_size import FILE_MARK, unpacked_bytes
from tensortide.ingest.mapping.paths import columns_of, select_paths

ARROW_MARKS = (b"\xff\xff\xff\xff", FILE_MARK)
_UUID_PARTS = r"^(.{8})(.{4})(.{4})(.{4})"
DAMAGE = (
    pa.ArrowException,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    OSError,
    EOFError,
    ValueError,
    OverflowError,
    KeyError,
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
    pa.types.is_binary,
    pa.types.is_large_binary,
    pa.types.is_fixed_size_binary,
)


def read_batch(payload: bytes, fields: Sequence[str], exploded: str | None) -> pl.DataFrame:
    """The fields of a message in the stream or the file format. An absent one is all null."""
    reader = pa.ipc.open_file if payload.startswith(FILE_MARK) else pa.ipc.open_stream
    try:
        if unpacked_bytes(payload) > MAX_ARROW_BYTES:
            raise InputError(f"the Arrow batch unpacks to more than {MAX_ARROW_BYTES:,} bytes")
        table = reader(payload, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
        _check_length(table.num_rows)
        table.validate()
        names = list(dict.fromkeys(columns_of(fields, table.column_names, loosely=False)))
        for name in names:
            table[name].validate(full=True)
            _check_column(name, table[name])
        frame = as_frame(table.select(names)) if names else pl.DataFrame({"": [0] * len(table)})
        return pl.DataFrame(list(map(_bounded, select_paths(frame, fields, exploded, None))))
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"not an Arrow batch: {str(error)[:200]}") from None


def as_frame(table: pa.Table) -> pl.DataFrame:
    """With UUIDs as text, and times in UTC, as polars does not know every zone of Arrow's."""
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if getattr(kind, "tz", None):
            column = column.cast(pa.timestamp(kind.unit, "UTC"))
        series = pl.Series(name, column)
        if kind == pa.uuid():
            series = series.bin.encode("hex").str.replace(_UUID_PARTS, "$1-$2-$3-$4-")
        columns.append(series)
    return pl.DataFrame(columns)


def rows_as_json(frame: pl.DataFrame) -> list[bytes]:
    """With times as Unix microseconds, which hold even those that no calendar does."""
    columns = (c.dt.epoch("us") if c.dtype in (pl.Datetime, pl.Date) else c for c in frame)
    plain = (c if c.dtype.is_numeric() else as_text(c).str.head(MAX_ID_BYTES + 1) for c in columns)
    return pl.DataFrame(list(plain)).write_ndjson().encode().splitlines()


def _check_length(rows: int) -> None:
    if not 0 <= rows <= MAX_ARROW_ROWS:
        raise InputError(f"an Arrow message holds at most {MAX_ARROW_ROWS:,} rows")


def _check_column(name: str, column: pa.ChunkedArray) -> None:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_struct(column.type):
        for inner in column.flatten():
            _check_column(name, inner)
    elif pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        elements = pa.chunked_array([chunk.values for chunk in column.chunks], kind.value_type)
        _check_length(len(elements))
        _check_column(name, elements)
    elif kind != pa.uuid() and not any(is_kind(kind) for is_kind in _READABLE):
        raise InputError(f"column {name!r} is of type {kind}, not text, a number or a time")


def _bounded(column: pl.Series) -> pl.Series:
    """Many rows may share one huge text."""
    column = column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column
    cells = column.explode() if column.dtype == pl.List else column
    if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
        size = cells.cast(pl.String).str.len_bytes().cast(pl.Int64).sum()
        if size > MAX_ARROW_BYTES:
            raise InputError(f"the Arrow batch unpacks to more than {MAX_ARROW_BYTES:,} bytes")
    return column
