"""Messages from the source topics, a batch at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tensortide.config.root import Config
from tensortide.core.limits import MAX_ARROW_ROWS, MAX_MESSAGE_BYTES
from tensortide.errors import InputError
from tensortide.ingest.events.arrow import ARROW_MARKS, read_batch, rows_as_json
from tensortide.ingest.events.batch import Events, concatenate
from tensortide.ingest.events.json_rows import JSON_ERRORS, JsonRows
from tensortide.ingest.events.message_fields import MessageFields, Translate, with_message_fields
from tensortide.ingest.events.records import RecordReader

# The objects of so many messages stay in cache until they are columns.
_MESSAGES_AT_ONCE = 2048
_BYTES_PER_ROW = 64


class Reject(NamedTuple):
    """One event that cannot be used."""

    source: int
    """The position of its message."""
    field: str
    """The configured field that is at fault; empty if the whole message is."""
    reason: str
    payload: bytes | None
    """The message as it came or, for one of its several events, that event's fields as JSON."""
    row: int | None = None
    """Its place among those several."""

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
    """How many records `where` or `start` left out, and how many lists were empty."""


class _Records(NamedTuple):
    sources: np.ndarray
    frame: pl.DataFrame


@dataclass
class _Parsed:
    rows: list[Any] = field(default_factory=list)
    """The JSON objects that are in no frame yet."""
    counts: dict[int, int] = field(default_factory=dict)
    """How many of them came from a message, unless it is one."""
    objects: list[_Records] = field(default_factory=list)
    batches: list[_Records] = field(default_factory=list)
    arrow_rows: float = 0
    """A long one counts as several."""
    rejects: list[Reject] = field(default_factory=list)
    filtered: int = 0
    taken: int = 0


class Decoder:
    """What a message gives does not depend on the others in its batch."""

    def __init__(self, config: Config, translate: Translate | None = None) -> None:
        self._reader = RecordReader(config)
        plan = self._plan = self._reader.plan
        self._json = JsonRows(plan.inputs, plan.numbers, plan.lists, plan.exploded)
        self._message_fields = MessageFields(plan.inputs, translate)
        self._translate, self._has_filter = translate, bool(config.events.where)
        self.calendar = self._reader.columns.calendar
        self.needs_keys = self._message_fields.needs_keys
        self.needs_timestamps = self._message_fields.needs_timestamps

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
        rows, or as many bytes as those usually take. Also returns how many messages it took."""
        parsed = self._parse(payloads, enough_rows)
        beside = self._message_fields.columns(parsed.taken, keys, timestamps)
        parts = []
        for records, whole in (parsed.batches, None), (parsed.objects, payloads):
            # Read as one, frames of one schema share the fixed costs.
            for _, run in groupby(records, key=lambda each: each.frame.dtypes):
                sources, frames = zip(*run, strict=True)
                frame = pl.concat(frames, rechunk=whole is not None)
                parts.append(self._read(frame, np.concatenate(sources), beside, whole))
        parts = parts or [self._read(self._json.frame([]), np.arange(0), beside, payloads)]
        events = concatenate([part.events for part in parts])
        if parsed.objects and parsed.batches:
            events = events[events.sources.argsort(kind="stable")]
        rejects = parsed.rejects + [reject for part in parts for reject in part.rejects]
        rejects.sort(key=lambda reject: (reject.source, reject.row or 0))
        filtered = parsed.filtered + sum(part.filtered for part in parts)
        return Decoded(events, rejects, filtered), parsed.taken

    def _parse(self, payloads: Sequence[bytes | None], enough_rows: float) -> _Parsed:
        parsed = _Parsed()
        while (first := parsed.taken) < len(payloads) and parsed.arrow_rows < enough_rows:
            self._parse_some(payloads[first : first + _MESSAGES_AT_ONCE], enough_rows, parsed)
            if parsed.rows:
                sources = np.arange(first, parsed.taken)
                if parsed.counts:
                    counts = np.ones(len(sources), np.int64)
                    counts[[n - first for n in parsed.counts]] = list(parsed.counts.values())
                    sources = sources.repeat(counts)
                parsed.objects.append(_Records(sources, self._json.frame(parsed.rows)))
            parsed.rows, parsed.counts = [], {}
        return parsed

    def _parse_some(
        self, payloads: Sequence[bytes | None], enough_rows: float, parsed: _Parsed
    ) -> None:
        """Plain objects pass through one loop in C, which anything else interrupts."""
        texts, first, stop = payloads, parsed.taken, parsed.taken + len(payloads)
        if sum(map(len, filter(None, payloads))) > MAX_MESSAGE_BYTES:
            texts = [text if text and len(text) <= MAX_MESSAGE_BYTES else None for text in texts]
        waiting: Any = iter(texts)
        while parsed.taken < stop and parsed.arrow_rows < enough_rows:
            before = len(parsed.rows)
            try:
                parsed.rows.extend(map(self._json.decode, waiting))
                parsed.taken = stop
            except (TypeError, *JSON_ERRORS):
                source = parsed.taken + len(parsed.rows) - before
                parsed.taken, parsed.counts[source] = source + 1, 0
                payload = payloads[source - first]
                try:
                    self._parse_other(source, payload, parsed)
                except InputError as error:
                    parsed.rejects.append(Reject(source, "", str(error), payload))

    def _parse_other(self, source: int, payload: bytes | None, parsed: _Parsed) -> None:
        if payload is None:
            if not self._has_filter:
                raise InputError("a tombstone: the message has no value")
            parsed.filtered += 1
            return
        if len(payload) > MAX_MESSAGE_BYTES:
            raise InputError(f"the message is larger than {MAX_MESSAGE_BYTES:,} bytes")
        if payload.startswith(ARROW_MARKS):
            frame = read_batch(payload, self._plan.inputs, self._plan.exploded)
            parsed.batches.append(_Records(np.full(len(frame), source), frame))
            parsed.arrow_rows += max(len(frame), frame.estimated_size() / _BYTES_PER_ROW)
            return
        text = payload.removeprefix(b"\xef\xbb\xbf")
        if payload.startswith(b"\0"):
            if self._translate is None:
                raise InputError("not JSON; for Schema Registry events, set [schema_registry] url")
            text = self._translate(payload)
        rows = self._json.decode_all(text)
        if rows and rows.count(None) == len(rows):
            raise InputError("not a JSON object")
        parsed.rows += rows
        parsed.filtered += not rows
        parsed.counts[source] = len(rows)

    def _read(
        self,
        records: pl.DataFrame,
        sources: np.ndarray,
        beside: list[pl.Series],
        payloads: Sequence[bytes | None] | None,
    ) -> Decoded:
        """`sources` has each record's message. Without `payloads`, no reject holds a whole one."""
        reading = self._reader.read(with_message_fields(records, sources, beside))
        mapped, rejects = reading.mapped, []
        if mapped.records is not None:
            sources = sources[mapped.records]
        for name, reason, faulty in reading.faults:
            rows = mapped.unfiltered(faulty)
            origins = sources[rows]
            firsts = sources.searchsorted(origins)
            alone = (sources.searchsorted(origins, "right") - firsts == 1) & (payloads is not None)
            if payloads is not None:
                rejects += [Reject(n, name, reason, payloads[n]) for n in origins[alone].tolist()]
            if not alone.all():
                texts = rows_as_json(pl.DataFrame(mapped.inputs)[faulty[~alone]])
                places = (rows - firsts)[~alone].tolist()
                found = zip(origins[~alone].tolist(), texts, places, strict=True)
                rejects += [Reject(n, name, reason, text, place) for n, text, place in found]
        events = reading.events
        events = replace(events, sources=sources[mapped.unfiltered(events.sources)])
        return Decoded(events, rejects, reading.filtered)
