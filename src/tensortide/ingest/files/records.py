"""JSON Lines and Parquet, whose fields have names and types."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np
import polars as pl

from tensortide.errors import InputError
from tensortide.ingest.events.fault import Fault
from tensortide.ingest.events.json_rows import JSON_ERRORS, JsonRows
from tensortide.ingest.files.content import BOM, Content
from tensortide.ingest.files.names import find_columns
from tensortide.ingest.files.options import Advance, FileRows

_BYTES_AT_ONCE = 2**22


def json_keys(head: list[str]) -> list[str]:
    """The keys of the objects in a file's first lines; none if it is not JSON Lines."""
    keys: dict[str, object] = {}
    lines = [line for line in head if line.strip()]
    for line in lines:
        try:
            keys |= msgspec.json.decode(line, type=dict)
        except JSON_ERRORS:
            continue
    if not keys and "".join("".join(lines[:3]).split()).startswith(('[{"', '{"')):
        raise InputError("JSON must have one whole object on each line (JSON Lines)")
    return list(keys)


def read_json_lines(
    content: Content,
    keys: list[str],
    fields: Sequence[str],
    numbers: Sequence[str],
    advance: Advance,
) -> FileRows:
    """With the decoder of the services, so that one broken line costs only itself."""
    places = find_columns(fields, keys)
    wanted = dict.fromkeys(keys[place] for place in places.values())
    objects = JsonRows(list(wanted), [keys[places[field]] for field in numbers])
    nothing = objects.decode(b"{}")
    broken: dict[tuple[str, str], list[int]] = defaultdict(list)
    parts, done = [], 0
    with content.open() as file:
        if file.read(len(BOM)) != BOM:
            file.seek(0)
        while lines := file.readlines(_BYTES_AT_ONCE):
            rows = []
            for row, line in enumerate(lines, done):
                try:
                    rows.append(objects.decode(line))
                except JSON_ERRORS as error:
                    field, reason = objects.explain(error) if line.strip() else ("", "")
                    broken[field, reason.partition(": ")[0]].append(row)
                    rows.append(nothing)
            parts.append(objects.frame(rows))
            done += len(lines)
            advance(len(lines))
    whole = pl.concat(parts, how="vertical_relaxed")
    frame = pl.DataFrame({field: whole[keys[place]] for field, place in places.items()})
    return FileRows(
        frame, 1, [Fault(*why, np.array(rows)) for why, rows in broken.items()], text=False
    )


def read_parquet(content: Content, fields: Sequence[str], advance: Advance) -> FileRows:
    try:
        table = pl.scan_parquet(content.data, glob=False)
        places = find_columns(fields, table.collect_schema().names())
        frame = table.select(pl.nth(n).alias(field) for field, n in places.items()).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"the Parquet file is damaged: {error}") from None
    advance(len(frame))
    return FileRows(frame, text=False)
