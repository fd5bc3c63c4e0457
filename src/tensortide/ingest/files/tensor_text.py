"""FROSTT's .tns and the Tensor Toolbox's sptensor text: indices and a value on each line.

Indices are kept as ids, so it does not matter whether they count from 0 or from 1.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from tensortide.errors import InputError
from tensortide.ingest.files.content import Content
from tensortide.ingest.files.delimited import SPACES, TextLayout, read_delimited
from tensortide.ingest.files.options import FileOptions, FileRows
from tensortide.ingest.mapping.names import find_columns

_COMMENTS = ("#", "//", "%")


class TensorText(NamedTuple):
    layout: TextLayout
    entries: int | None
    """How many the header announces."""
    last_indices: list[int]
    """Of each mode, by the header."""

    def read(self, content: Content, fields: list[str], options: FileOptions) -> Iterator[FileRows]:
        """Raises InputError if the entries are not those that the header describes."""
        places, present = find_columns(fields, self.layout.names), 0
        for rows in read_delimited(content, self.layout, self.layout.names, options):
            for column, last in zip(rows.frame, self.last_indices, strict=False):
                if len(past := (column.cast(pl.Float64, strict=False) > last).arg_true()):
                    raise InputError(
                        f"line {rows.first_line + past[0]:,}: index {column[past[0]]} of "
                        f"{column.name} is past the size in the header"
                    )
            present += len(rows.frame) - sum(len(f.rows) for f in rows.faults if not f.reason)
            rows.frame = pl.DataFrame({f: rows.frame[:, place] for f, place in places.items()})
            yield rows
        if self.entries not in (None, present):
            raise InputError(
                f"the header announces {self.entries:,} entries, but {present:,} follow"
            )

    def defaults(self, time: str | None) -> dict[str, Any]:
        """The [events] table that reads the index called `time`, or else the last, as time."""
        *indices, value = self.layout.names
        time = time or indices[-1]
        modes = [index for index in indices if index != time]
        return {"modes": modes, "time": time, "window": "1", "value": value, "missing": "zero"}


def recognise(head: list[str], names: tuple[str, ...] | None) -> TensorText | None:
    """None unless the file starts with a tensor's header, or with indices and a number."""
    lines = [
        (number, line.split())
        for number, line in enumerate(head, 1)
        if line.strip() and not line.lstrip().startswith(_COMMENTS)
    ]
    if not lines:
        return None
    words = lines[0][1]
    if words == ["ktensor"]:
        raise InputError("a ktensor is a model, not data; give an sptensor or a list of entries")
    if words[0] == "sptensor" and all(word.startswith("indices-") for word in words[1:]):
        try:
            (_, (order,)), (_, sizes), (skipped, (count,)) = lines[1:4]
            width, entries = int(order) + 1, int(count)
            last_indices = [int(size) - ("indices-start-at-zero" in words) for size in sizes]
        except ValueError:
            raise InputError(
                "sptensor must be followed by lines with the order, the sizes and the entry count"
            ) from None
        if not 3 <= width <= 100:
            raise InputError(f"an sptensor of order {order} cannot be decomposed")
    elif len(words) >= 3 and all(map(str.isdecimal, words[:-1])) and _is_number(words[-1]):
        width, skipped, entries, last_indices = len(words), 0, None, []
    else:
        return None
    if names and len(names) != width:
        raise InputError(f"--columns names {len(names)} columns, but the file has {width}")
    default_names = (*(f"mode{n}" for n in range(1, width)), "value")
    return TensorText(
        TextLayout(SPACES, names or default_names, skipped, _COMMENTS), entries, last_indices
    )


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
