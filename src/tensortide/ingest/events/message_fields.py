"""$key and $timestamp: the fields that a Kafka message has beside its value."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from tensortide.core.limits import MAX_KEY_BYTES
from tensortide.errors import InputError
from tensortide.ingest.cells import as_text, bytes_as_text
from tensortide.ingest.events.json_rows import JsonRows

Translate = Callable[[bytes], bytes]
"""Turns a message in the Schema Registry's framing into JSON, or raises InputError."""


class MessageFields:
    """A record's own field of such a name comes first, so that `produce` can send one."""

    def __init__(self, inputs: Sequence[str], translate: Translate | None) -> None:
        self._translate = translate
        self._whole_key = "$key" in inputs
        self._in_key = {n.removeprefix("$key."): n for n in inputs if n.startswith("$key.")}
        self._json = JsonRows(list(self._in_key))
        self.needs_keys = self._whole_key or bool(self._in_key)
        self.needs_timestamps = "$timestamp" in inputs

    def columns(
        self, count: int, keys: Sequence[bytes | None] | None, timestamps: np.ndarray | None
    ) -> list[pl.Series]:
        """With a row for each of the first `count` messages."""
        columns = []
        if self.needs_timestamps and timestamps is not None:
            stamps = pl.Series("$timestamp", timestamps[:count], pl.Int64)
            columns.append(stamps.set(stamps <= 0, None).cast(pl.Datetime("ms", "UTC")))
        if self.needs_keys and keys is not None:
            opened = list(map(self._opened, keys[:count]))
            if self._whole_key:
                texts = [None if key is None else bytes_as_text(key) for key in opened]
                column = pl.Series("$key", texts, pl.String)
                # A string that Connect or the Schema Registry has written is in JSON's quotes.
                columns.append(column.str.replace(r'^"([^"\\]*)"$', "$1"))
            if self._in_key:
                frame = self._json.frame(list(map(self._row, opened)))
                columns += frame.rename(self._in_key).get_columns()
        return columns

    def _opened(self, key: bytes | None) -> bytes | None:
        if key is None or len(key) > MAX_KEY_BYTES:
            return None
        if self._translate and key.startswith(b"\0"):
            with suppress(InputError):
                return self._translate(key)
        return key

    def _row(self, key: bytes | None) -> object:
        with suppress(InputError):
            return next(iter(self._json.decode_all(key or b"{}")), None)
        return None


def with_message_fields(
    records: pl.DataFrame, sources: np.ndarray, columns: list[pl.Series]
) -> pl.DataFrame:
    for column in columns:
        own, column = records[column.name], column[sources]
        if own.null_count() < len(own):
            column = as_text(own).fill_null(as_text(column))
        records = records.with_columns(column)
    return records
