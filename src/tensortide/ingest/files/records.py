"""Parquet and Arrow files, whose fields have names and types."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from tensortide.errors import InputError
from tensortide.ingest.events.arrow import DAMAGE, as_frame
from tensortide.ingest.files.content import Content
from tensortide.ingest.files.options import FileRows
from tensortide.ingest.mapping.paths import columns_of, select_paths
from tensortide.ingest.mapping.plan import RecordMapping

_ROWS_AT_ONCE = 2**19


def read_typed(content: Content, fields: list[str], plan: RecordMapping) -> Iterator[FileRows]:
    done, read = 0, _parquet if content.format == "parquet" else _arrow
    try:
        with content.on_disk() as path:
            for names, batch in read(path, fields):
                frame = select_paths(as_frame(batch), fields, plan.exploded, names)
                yield FileRows(frame, done + 1)
                done += len(frame)
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"the {content.format.title()} file is damaged: {error}") from None


def _parquet(path: Path, fields: list[str]) -> Iterator[tuple[list[str], pa.Table]]:
    with pa.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        names = file.schema_arrow.names
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=columns_of(fields, names)):
            yield names, pa.Table.from_batches([batch])


def _arrow(path: Path, fields: list[str]) -> Iterator[tuple[list[str], pa.Table]]:
    with pa.memory_map(str(path)) as file:
        mark = file.read_at(4, 0)
        if mark == b"FEA1":
            batches = pa.feather.read_table(file).to_batches()
        elif mark == b"ARRO":
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            file.seek(0)
            batches = pa.ipc.open_stream(file)
        waiting, rows = [], 0
        for batch in batches:
            names = batch.schema.names
            chosen = batch.select(columns_of(fields, names))
            chosen.validate(full=True)
            for first in range(0, len(chosen), _ROWS_AT_ONCE):
                waiting.append(chosen.slice(first, _ROWS_AT_ONCE))
                if (rows := rows + len(waiting[-1])) >= _ROWS_AT_ONCE:
                    yield names, pa.Table.from_batches(waiting)
                    waiting, rows = [], 0
        if waiting:
            yield names, pa.Table.from_batches(waiting)
