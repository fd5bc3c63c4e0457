"""Columns of any type as text, numbers or truth values, alike for JSON, files and frames."""

from datetime import date
from uuid import UUID

import numpy as np
import polars as pl

UNUSABLE = "\0?"
"""Stands for a cell that is there, but is neither text nor a number, such as an object."""
NULL_MARK = "\\N"
"""What databases write for null."""

_TRUTH = {"true": "1", "false": "0", "t": "1", "f": "0", "yes": "1", "no": "0"}
EXACT_INTEGERS = 2**53
"""Beyond this, float64 rounds whole numbers."""


def plain_column(column: pl.Series) -> pl.Series:
    """A column that can be cast to text."""
    if column.dtype in (pl.Categorical, pl.Enum, pl.Null):
        return column.cast(pl.String)
    if column.dtype == pl.Binary:
        distinct = column.drop_nulls().unique()
        texts = pl.Series(map(bytes_as_text, distinct), dtype=pl.String)
        return column.replace_strict(distinct, texts, default=None, return_dtype=pl.String)
    if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Object):
        return pl.select(pl.when(column.is_not_null()).then(pl.lit(UNUSABLE)).alias(column.name))[
            column.name
        ]
    return column


def bytes_as_text(data: bytes) -> str:
    """Printable UTF-8 as it is; otherwise 16 bytes as a UUID, and any others in hexadecimal."""
    text = data.decode(errors="surrogateescape")
    if text.isprintable():
        return text
    return str(UUID(bytes=data)) if len(data) == 16 else data.hex()


def as_text(column: pl.Series) -> pl.Series:
    """A whole number has no decimals, as data frames turn integers with gaps into floats."""
    column = plain_column(column)
    if column.dtype.is_decimal():
        return column.cast(pl.String).str.replace(r"(\.\d*[1-9])0+$|\.0+$", "$1")
    if not column.dtype.is_float():
        return column.cast(pl.String)
    numbers = column.to_numpy()
    if ((np.abs(numbers) <= EXACT_INTEGERS) & (numbers == np.floor(numbers))).all():
        return column.cast(pl.Int64).cast(pl.String)
    column = column.fill_nan(None)
    whole = column.cast(pl.Int64, strict=False).cast(pl.String)
    if (fractions := column != column.floor()).any():
        whole = column.cast(pl.String).zip_with(fractions, whole)
    # Beyond this, a float has lost the last digits of the id that it was.
    return whole.set(column.abs() > EXACT_INTEGERS, UNUSABLE)


def as_numbers(column: pl.Series) -> pl.Series:
    """Float64, with null for what is no number."""
    column = plain_column(column)
    if column.dtype.is_temporal():
        return pl.Series(column.name, dtype=pl.Float64).clear(len(column))
    numbers = column.cast(pl.Float64, strict=False)
    if column.dtype == pl.String and numbers.null_count() > column.null_count():
        unread = numbers.is_null().arg_true()
        words = column[unread].str.strip_chars().str.to_lowercase().replace(_TRUTH)
        numbers = numbers.scatter(unread, words.cast(pl.Float64, strict=False))
    return numbers


def as_lists(column: pl.Series) -> pl.Series:
    """Anything but a list is a list of one."""
    if column.dtype == pl.Array:
        return column.arr.to_list()
    return column if column.dtype == pl.List else column.reshape((len(column), 1)).arr.to_list()


def scalar_column(name: str, values: list[object], may_round: bool = False) -> pl.Series:
    """Python values in their own type if they share one, or else as text that means the same.

    With `may_round`, numbers may become float64.
    """
    try:
        if type(values[0] if values else "") is str:
            return pl.Series(name, values, pl.String)
    except (TypeError, ValueError):
        pass
    kinds = set(map(type, values)) - {type(None)}
    try:
        if kinds <= {str}:
            return pl.Series(name, values, pl.String)
        if kinds == {int}:
            return pl.Series(name, values, pl.Int64)
        if may_round and kinds <= {int, float}:
            return pl.Series(name, values, pl.Float64)
    except (TypeError, OverflowError):
        pass
    return pl.Series(name, list(map(_scalar_text, values)), pl.String)


def _scalar_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, int | float) else UNUSABLE
