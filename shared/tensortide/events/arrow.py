"""Arrow IPC batches, the events of bulk producers."""

import io
from collections.abc import Sequence

import polars as pl

from tensortide.errors import InputError

ARROW_MARKS = (b"\xff\xff\xff\xff", b"ARROW1")


def read_batch(payload: bytes, fields: Sequence[str]) -> pl.DataFrame:
    """The fields of a batch in the stream or the file format. An absent one is all null."""
    read = pl.read_ipc if payload.startswith(b"ARROW1") else pl.read_ipc_stream
    try:
        frame = read(io.BytesIO(payload))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"not an Arrow batch: {error}") from None
    return pl.DataFrame(
        [
            frame.get_column(field, default=pl.Series(field, [], pl.String).clear(len(frame)))
            for field in fields
        ]
    )
