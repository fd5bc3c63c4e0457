"""Pointing at a cell in a message."""

import polars as pl


def first_example(column: pl.Series, texts: pl.Series, first_line: int) -> str:
    """The first of `texts`, with its column and line."""
    line = first_line + (column.index_of(texts[0]) or 0)
    return f"{texts[0]!r} (column {column.name!r}, line {line:,})"
