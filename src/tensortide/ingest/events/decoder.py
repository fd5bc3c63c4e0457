"""Messages from the events topic, a batch at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tensortide.config.root import Config
from tensortide.core.limits import MAX_ARROW_ROWS, MAX_MESSAGE_BYTES
from tensortide.errors import InputError
from tensortide.ingest.events.arrow import ARROW_MARKS, read_batch, rows_as_json
from tensortide.ingest.events.batch import Events, concatenate
from tensortide.ingest.events.columns import ColumnReader
from tensortide.ingest.events.json_rows import JSON_ERRORS, JsonRows

Translate = Callable[[bytes], bytes]
"""Turns a message in the Schema Registry's framing into JSON, or raises InputError."""


class Reject(NamedTuple):
    """One event that cannot be used."""

    source: int
    """The position of its message."""
    field: str
    """The configured field that is at fault; empty if the whole message is."""
    reason: str
    payload: bytes | None
    """The message as it came or, for a row of an Arrow batch, that row as JSON."""
    row: int | None = None
    """Its row in an Arrow batch."""

    @property
    def kind(self) -> str:
        """One of four words, for a metric's label."""
        if self.field:
            return "missing" if self.reason.endswith("is missing") else "invalid"
        return "tombstone" if self.payload is None else "malformed"


class Decoded(NamedTuple):
    events: Events
    rejects: list[Reject]
    filtered: int = 0
    """How many records `where` or `start` left out."""


class Decoder:
    """What a message gives does not depend on the others in its batch."""

    def __init__(self, config: Config, translate: Translate | None = None) -> None:
        self._fields = config.events.fields
        self._json = JsonRows(self._fields, config.events.number_fields)
        self._columns = ColumnReader(config)
        self._translate = translate
        self.calendar = self._columns.calendar
        self.needs_keys = "$key" in self._fields
        self.needs_timestamps = "$timestamp" in self._fields

    def decode(
        self,
        payloads: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        timestamps: np.ndarray | None = None,
    ) -> Decoded:
        """Events and rejects, each in the order of their messages. Bad input never raises.

        `timestamps` are Kafka's: int64 milliseconds, and -1 for none.
        """
        return self.decode_first(payloads, keys, timestamps, math.inf)[0]

    def decode_first(
        self,
        payloads: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        timestamps: np.ndarray | None = None,
        enough_rows: float = MAX_ARROW_ROWS,
    ) -> tuple[Decoded, int]:
        """As `decode`, but stops once Arrow batches, which may be compressed, have given enough
        rows. Also returns how many messages it took."""
        try:
            messages: Any = payloads
            if max(map(len, messages), default=0) <= MAX_MESSAGE_BYTES:
                rows = list(map(self._json.decode, messages))
                return self._from_json(rows, np.arange(len(rows)), payloads), len(payloads)
        except (TypeError, *JSON_ERRORS):
            pass
        return self._one_by_one(payloads, enough_rows)

    def _one_by_one(self, payloads: Sequence[bytes | None], room: float) -> tuple[Decoded, int]:
        rows, sources, batches, rejects, taken = [], [], [], [], len(payloads)
        for source, payload in enumerate(payloads):
            if room <= 0:
                taken = source
                break
            try:
                message = self._opened(payload)
                if message.startswith(ARROW_MARKS):
                    frame = read_batch(message, self._fields)
                    batches.append((source, frame))
                    room -= len(frame)
                else:
                    rows.append(self._json.decode(message))
                    sources.append(source)
            except InputError as error:
                rejects.append(Reject(source, "", str(error), payload))
            except JSON_ERRORS as error:
                rejects.append(Reject(source, *self._json.explain(error), payload))
        alike = groupby(batches, key=lambda batch: batch[1].dtypes)
        parts = [self._from_arrow(dict(run)) for _, run in alike]
        if rows or not parts:
            parts.append(self._from_json(rows, np.array(sources, np.int64), payloads))
        events = concatenate([part.events for part in parts])
        if rows and len(parts) > 1:
            events = events[events.sources.argsort(kind="stable")]
        rejects += [reject for part in parts for reject in part.rejects]
        return Decoded(events, sorted(rejects, key=_position)), taken

    def _opened(self, payload: bytes | None) -> bytes:
        if payload is None:
            raise InputError("a tombstone: the message has no value")
        if len(payload) > MAX_MESSAGE_BYTES:
            raise InputError(f"the message is larger than {MAX_MESSAGE_BYTES:,} bytes")
        if not payload.startswith(b"\0"):
            return payload.removeprefix(b"\xef\xbb\xbf")
        if self._translate is None:
            raise InputError("not JSON; for Schema Registry events, set [schema_registry] url")
        return self._translate(payload)

    def _from_json(
        self, rows: list[Any], sources: np.ndarray, payloads: Sequence[bytes | None]
    ) -> Decoded:
        events, faults = self._columns.read(self._json.frame(rows))
        rejects = [
            Reject(source, field, reason, payloads[source])
            for field, reason, faulty in faults
            for source in sources[faulty].tolist()
        ]
        events = replace(events, sources=sources[events.sources])
        return Decoded(events, sorted(rejects, key=_position))

    def _from_arrow(self, batches: dict[int, pl.DataFrame]) -> Decoded:
        """Batches of one schema, by source. Read as one, they share the fixed costs."""
        frame = pl.concat(batches.values())
        sources = np.repeat(list(batches), [len(batch) for batch in batches.values()])
        events, faults = self._columns.read(frame)
        rejects = []
        for field, reason, faulty in faults:
            origins = sources[faulty]
            rows = faulty - sources.searchsorted(origins)
            found = zip(origins.tolist(), rows_as_json(frame[faulty]), rows.tolist(), strict=True)
            rejects += [Reject(source, field, reason, text, row) for source, text, row in found]
        return Decoded(replace(events, sources=sources[events.sources]), rejects)


def _position(reject: Reject) -> tuple[int, int]:
    return reject.source, reject.row or 0
