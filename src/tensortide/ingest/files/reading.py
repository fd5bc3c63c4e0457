"""Files of any supported format as events, with an account of the rows that were skipped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tensortide.config.root import Config
from tensortide.core.limits import FILE_MEMORY_BYTES
from tensortide.errors import InputError
from tensortide.ingest.events.records import Reading
from tensortide.ingest.files import json_text, records, tensor_text
from tensortide.ingest.files.account import NullWords, Skipped, shown_row
from tensortide.ingest.files.content import Content, find_contents, named_errors
from tensortide.ingest.files.delimited import find_layout, read_delimited
from tensortide.ingest.files.event_store import EventStore
from tensortide.ingest.files.evidence import UnsettledError
from tensortide.ingest.files.options import Advance, FileOptions, FileRows
from tensortide.ingest.files.table_reader import TableReader
from tensortide.ingest.mapping.plan import RecordMapping


@dataclass
class FileEvents:
    file: "EventFile"
    config: Config
    events: EventStore = field(default_factory=EventStore)
    """Their `sources` are their rows, counted from 0 over all the files."""
    rows: int = 0
    """Blank lines and comments are none."""
    filtered: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def rejected(self) -> int:
        return sum(skipped.rows for skipped in self.skipped)

    def skip(self, reason: str, rows: int, example: str) -> None:
        for place, earlier in enumerate(self.skipped):
            if earlier.reason == reason:
                self.skipped[place] = earlier._replace(rows=earlier.rows + rows)
                return
        self.skipped.append(Skipped(reason, rows, example))


@dataclass
class FilePart:
    """Some rows of one file, less the broken ones."""

    content: Content
    rows: FileRows
    numbers: np.ndarray
    """Of those rows, over all the files."""
    count: int
    """With the broken ones."""
    broken: list[Skipped]


class EventFile:
    """Files, folders or globs. The content tells the format. "-" is standard input."""

    def __init__(self, paths: Path | Sequence[Path], options: FileOptions | None = None) -> None:
        paths = [paths] if isinstance(paths, Path) else paths
        self._options = options or FileOptions()
        self._contents = [c for path in paths for c in find_contents(path, self._options.encoding)]
        if not self._contents:
            raise InputError(f"{paths[0]}: there are no files")
        self._name = self._contents[0].name if len(self._contents) == 1 else str(paths[0])

    def defaults(self, time: str | None = None) -> dict[str, Any]:
        """What the file itself says of the [events] table."""
        with named_errors(self._contents[0].name):
            tensor = self._tensor(self._contents[0])
        return tensor.defaults(time) if tensor else {}

    def read(self, config: Config, advance: Advance = lambda _: None) -> FileEvents:
        found, null_words = FileEvents(self, config), NullWords(config.events)
        absent: set[str] | None = None
        for part, reading in self.readings(self.reader(config)):
            events, frame = reading.events, part.rows.frame
            origins = reading.mapped.origins(events.sources)
            with named_errors(self._name):
                found.events.add(replace(events, sources=part.numbers[origins]))
            found.rows, found.filtered = found.rows + part.count, found.filtered + reading.filtered
            for skipped in (*part.broken, *self._skipped(part, reading)):
                found.skip(*skipped)
            null_words.look_at(events.ids)
            empty = {column.name for column in frame if column.null_count() == len(column)}
            absent = empty if absent is None else absent & empty
            advance(part.count)
        if found.rows:
            found.notes = [f"no row has the field {name!r}" for name in sorted(absent or ())]
        found.notes += null_words.notes()
        if not len(found.events):
            filtered = [f"{found.filtered:,} rows were filtered out"] if found.filtered else []
            causes = ["there are no events", *found.notes, *filtered, *map(str, found.skipped)]
            raise InputError(f"{self._name}: {'; '.join(causes)}")
        return found

    def reader(self, config: Config) -> TableReader:
        return TableReader(config, self._options, remember_ids=True)

    def readings(self, reader: TableReader) -> Iterator[tuple[FilePart, Reading]]:
        """A part whose cells are ambiguous comes after the one that settles them."""
        waiting: list[FilePart] = []
        doubt = None
        for part in self._parts(reader.plan):
            waiting.append(part)
            try:
                while waiting:
                    with named_errors(waiting[-1].content.name):
                        reading = reader.read_part(waiting[-1].rows)
                    yield waiting.pop(), reading
                doubt = None
            except UnsettledError as error:
                doubt = doubt or error
                if sum(part.rows.frame.estimated_size() for part in waiting) > FILE_MEMORY_BYTES:
                    break
        if doubt:
            raise doubt

    def _parts(self, plan: RecordMapping) -> Iterator[FilePart]:
        done = 0
        for content in self._contents:
            given = {n: v for n, v in content.folder_fields.items() if n in plan.inputs}
            with named_errors(content.name):
                for rows in self._rows(content, [n for n in plan.inputs if n not in given], plan):
                    constants = (pl.lit(value, pl.String).alias(n) for n, value in given.items())
                    rows.frame = rows.frame.with_columns(constants) if given else rows.frame
                    part = self._without_broken(content, rows, done)
                    done += part.count
                    yield part

    def _rows(self, content: Content, fields: list[str], plan: RecordMapping) -> Iterator[FileRows]:
        if content.format != "text":
            return records.read_typed(content, fields, plan)
        if not any(line.strip() for line in content.head):
            if any(piece.strip() for piece in content.pieces()):
                raise InputError("it starts with hundreds of blank lines")
            if len(self._contents) == 1:
                raise InputError("the file is empty")
            return iter(())
        if tensor := self._tensor(content):
            return tensor.read(content, fields, self._options)
        if not self._options.columns and json_text.is_json(content.head):
            return json_text.read_json(content, fields, plan)
        layout = find_layout(content.head, fields, self._options)
        return read_delimited(
            content, layout, fields, self._options, plan.computed_from, plan.numbers
        )

    def _tensor(self, content: Content) -> tensor_text.TensorText | None:
        is_text = content.format == "text"
        return tensor_text.recognise(content.head, self._options.columns) if is_text else None

    def _without_broken(self, content: Content, rows: FileRows, done: int) -> FilePart:
        count, faults = len(rows.frame), [fault for fault in rows.faults if len(fault.rows)]
        if not faults:
            return FilePart(content, rows, np.arange(done, done + count), count, [])
        is_sound, is_row, broken = np.ones(count, bool), np.ones(count, bool), []
        for _, reason, faulty in sorted(faults, key=lambda fault: bool(fault.reason)):
            faulty = faulty[is_sound[faulty]]
            is_sound[faulty], is_row[faulty] = False, bool(reason)
            if reason and len(faulty):
                place = self._place(content, rows, faulty[0])
                example = shown_row(place, rows.frame.get_columns(), faulty[0])
                broken.append(Skipped(reason, len(faulty), example))
        lines = rows.lines_of(np.flatnonzero(is_sound))
        sound = replace(rows, frame=rows.frame.filter(is_sound), lines=lines, faults=[])
        numbers = (done - 1 + is_row.cumsum())[is_sound]
        return FilePart(content, sound, numbers, int(is_row.sum()), broken)

    def _skipped(self, part: FilePart, reading: Reading) -> Iterator[Skipped]:
        mapped = reading.mapped
        for name, reason, rows in reading.faults:
            row = int(rows[0])
            place = self._place(part.content, part.rows, mapped.origins(rows[:1])[0])
            if name in reading.times and mapped[name][row] is not None:
                reason += "; see --time-format"
            yield Skipped(reason, len(rows), shown_row(place, [*mapped.inputs.values()], row))

    def _place(self, content: Content, rows: FileRows, row: int) -> str:
        line = f"line {rows.lines_of(np.array([row]))[0]:,}"
        return line if len(self._contents) == 1 else f"{content.name}, {line}"
