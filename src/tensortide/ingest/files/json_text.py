"""JSON Lines and JSON documents, read with the decoder of the services."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import polars as pl

from tensortide.core.limits import MAX_JSON_DOCUMENT_BYTES
from tensortide.errors import InputError
from tensortide.ingest.events.fault import Fault
from tensortide.ingest.events.json_rows import JSON_ERRORS, JsonRows, without_nan
from tensortide.ingest.files.content import Content
from tensortide.ingest.files.options import FileRows
from tensortide.ingest.mapping.names import candidates
from tensortide.ingest.mapping.plan import RecordMapping

_ROWS_AT_ONCE = 2**17


def is_json(head: list[str]) -> bool:
    start = "".join(line[:100] for line in head[:20])
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', start)) or bool(_keys(head))


def read_json(content: Content, fields: list[str], plan: RecordMapping) -> Iterator[FileRows]:
    """One broken line costs only itself."""
    lines = [line.strip() for line in content.head if line.strip()]
    is_document = lines[0] in ("[", "{") or (
        lines[0].startswith("[") and (len(lines) == 1 or not lines[0].endswith("]"))
    )
    blocks = _elements(content) if is_document else map(_lines, content.blocks())
    objects, done = None, 0
    for texts in blocks:
        if not any(map(bytes.strip, texts)):
            done += len(texts)
            continue
        if objects is None:
            names = _as_written(fields, _keys(texts[:500]), plan)
            numbers = {names[field] for field in plan.numbers & set(fields)}
            objects = JsonRows([*dict.fromkeys(names.values())], numbers, plan.lists, plan.exploded)
        yield _read(objects, texts, done + 1, names)
        done += len(texts)


def _lines(block: bytes) -> list[bytes]:
    return block.removesuffix(b"\n").split(b"\n")


def _elements(content: Content) -> Iterator[list[bytes]]:
    whole = bytearray()
    for piece in content.pieces():
        whole += piece
        if len(whole) > MAX_JSON_DOCUMENT_BYTES:
            raise InputError(
                f"a JSON document is larger than {MAX_JSON_DOCUMENT_BYTES:,} bytes; "
                "save it with one object on each line"
            )
    if not re.match(rb"\s*\[", whole):
        whole = bytearray(b"[") + whole + b"]"
    try:
        try:
            elements = msgspec.json.decode(whole, type=list[msgspec.Raw])
        except msgspec.DecodeError:
            elements = msgspec.json.decode(without_nan(bytes(whole)), type=list[msgspec.Raw])
    except (ValueError, RecursionError) as error:
        raise InputError(f"neither one JSON document nor one on each line: {error}") from None
    for first in range(0, len(elements), _ROWS_AT_ONCE):
        yield list(map(bytes, elements[first : first + _ROWS_AT_ONCE]))


def _read(
    objects: JsonRows, texts: list[bytes], first_line: int, names: dict[str, str]
) -> FileRows:
    rows: list[Any] = []
    broken: dict[str, list[int]] = defaultdict(list)
    counts, waiting, done = np.ones(len(texts), np.int64), iter(texts), 0
    while done < len(texts):
        before = len(rows)
        with suppress(*JSON_ERRORS):
            rows.extend(map(objects.decode, waiting))
            break
        line = done + len(rows) - before
        try:
            found = objects.decode_all(texts[line])
        except InputError as error:
            broken[str(error).partition(": ")[0] if texts[line].strip() else ""].append(len(rows))
            found = [None]
        rows += found
        done, counts[line] = line + 1, len(found)
    whole = objects.frame(rows)
    frame = pl.DataFrame({field: whole[name] for field, name in names.items()})
    faults = [Fault("", reason, np.array(faulty)) for reason, faulty in broken.items()]
    lines = None if (counts == 1).all() else first_line + np.arange(len(texts)).repeat(counts)
    return FileRows(frame, first_line, faults, lines=lines)


def _keys(texts: list[str] | list[bytes]) -> list[str]:
    keys: dict[str, object] = {}
    for text in texts:
        with suppress(*JSON_ERRORS):
            keys |= msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    return list(keys)


def _as_written(fields: list[str], keys: list[str], plan: RecordMapping) -> dict[str, str]:
    """The key of each field, which the first objects may have in another case or spacing."""
    names = {}
    for field in fields:
        found = [] if field in plan.lists or plan.is_element(field) else candidates(field, keys)
        names[field] = keys[found[0]] if len(found) == 1 else field
    return names
