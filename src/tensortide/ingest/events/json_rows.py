"""Flat JSON objects as the rows of a frame."""

import re
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import polars as pl

from tensortide.errors import InputError

JSON_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_Scalar = str | int | float | bool | None


class Unreadable(NamedTuple):
    """Why a text is no row. `field` is empty if the whole text is at fault."""

    field: str
    reason: str


class JsonRows:
    def __init__(self, fields: Sequence[str], numbers: Sequence[str]) -> None:
        """The fields in `numbers` may be rounded to float64."""
        self._numbers = numbers
        self._fields = {f"f{n}": field for n, field in enumerate(fields)}
        members = [(member, _Scalar, None) for member in self._fields]
        try:
            row = msgspec.defstruct("Row", members, rename=self._fields, gc=False)
        except ValueError:
            raise InputError("a JSON field's name cannot hold a quote or a backslash") from None
        self.decode = msgspec.json.Decoder(row).decode
        """One object as a row; raises one of JSON_ERRORS."""

    def frame(self, rows: Sequence[Any]) -> pl.DataFrame:
        return pl.DataFrame(
            [
                _column(field, list(map(attrgetter(member), rows)), field in self._numbers)
                for member, field in self._fields.items()
            ]
        )

    def explain(self, error: Exception) -> Unreadable:
        if isinstance(error, RecursionError):
            return Unreadable("", "the JSON is nested too deeply")
        if not isinstance(error, msgspec.ValidationError):
            return Unreadable("", f"not JSON: {error}")
        if place := re.search(r" - at `\$\.(.*)`$", str(error)):
            return Unreadable(place[1], f"field {place[1]!r} is not a string or a finite number")
        return Unreadable("", "not a JSON object")


def _column(name: str, values: list[_Scalar], may_round: bool) -> pl.Series:
    """Of the values' own type if they share one, or else as text that means the same."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        return pl.Series(name, values, pl.String)
    with suppress(TypeError, OverflowError):
        if kinds == {int}:
            return pl.Series(name, values, pl.Int64)
        if may_round and kinds <= {int, float}:
            return pl.Series(name, values, pl.Float64)
    return pl.Series(name, list(map(_text, values)), pl.String)


def _text(value: _Scalar) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None else str(value)
