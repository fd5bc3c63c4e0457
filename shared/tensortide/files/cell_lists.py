"""A CSV file of cells to predict."""

from pathlib import Path

import numpy as np

from tensortide.errors import InputError
from tensortide.files.content import Content
from tensortide.files.delimited import find_layout, read_delimited
from tensortide.files.names import candidates
from tensortide.files.options import FileOptions


def read_cells(path: Path, modes: list[str], optional: list[str]) -> dict[str, list[str]]:
    """A column for each of `modes`, and for those `optional` ones that the header names."""
    options = FileOptions()
    try:
        content = Content(path, options.encoding)
        if content.is_parquet or not any(line.strip() for line in content.head()):
            raise InputError("expected delimited text with a header")
        layout = find_layout(content.head(), modes + optional, options)
        fields = modes + [mode for mode in optional if candidates(mode, layout.names)]
        rows = read_delimited(content, layout, fields or optional, options, lambda _: None)
        kept = np.ones(len(rows.frame), bool)
        for fault in rows.faults:
            if fault.reason and len(fault.rows):
                raise InputError(f"line {rows.first_line + fault.rows[0]}: {fault.reason}")
            kept[fault.rows] = False
        columns = {column.name: column.str.strip_chars().fill_null("") for column in rows.frame}
        for mode, column in columns.items():
            if (empty := kept & (column == "").to_numpy()).any():
                raise InputError(f"line {rows.first_line + empty.argmax()} has no {mode}")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return {mode: column.filter(kept).to_list() for mode, column in columns.items()}
