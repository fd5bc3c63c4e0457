"""JSON objects as the rows of a frame, with a column for each path that is read.

msgspec skips all other fields, and builds one small struct for each object on a path.
"""

import json
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from tensortide.errors import InputError
from tensortide.ingest.cells import as_text, scalar_column
from tensortide.ingest.mapping.paths import splits

JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)
_SCALAR = str | int | float | bool | None
_MOST_PATH_PARTS = 10
_Pass = Callable[[list[Any]], list[Any]]


class _Shape:
    """The fields that are read from an object. A dotted name is tried as one field first."""

    def __init__(self, paths: Sequence[str], exploded: str | None) -> None:
        below: dict[str, list[str]] = {}
        for head, rest in (split for path in paths for split in splits(path)):
            below.setdefault(head, []).extend([rest] if rest else [])
        self.members = {name: f"f{n}" for n, name in enumerate(below)}
        self.inner = {
            name: _Shape(rests, dict(splits(exploded or "")).get(name))
            for name, rests in below.items()
            if rests
        }
        members = []
        for name, member in self.members.items():
            kind: Any = Any
            if name in self.inner:
                one = self.inner[name].struct | _SCALAR
                kind = one | (list[one | list] if name == exploded else list)  # type: ignore[valid-type]
            members.append((member, kind, None))
        names = {member: name for name, member in self.members.items()}
        self.struct: Any = msgspec.defstruct("Row", members, rename=names, gc=False)
        self.nothing = self.struct()


class _Objects:
    """The objects at one place in many records. Anything else there has no fields."""

    def __init__(self, shape: _Shape, values: list[Any]) -> None:
        self._shape, self._values = shape, values
        self._inner: dict[str, _Objects | None] = {}

    def find(self, path: str) -> tuple[list[Any], _Shape | None]:
        """Each object's value, and the shape of those that are objects."""
        found, shape = self._find(path)
        return found or [None] * len(self._values), shape

    def _find(self, path: str) -> tuple[list[Any], _Shape | None]:
        """With no values if no object has one."""
        found: list[Any] = []
        shape = None
        for head, rest in splits(path):
            if not rest:
                values, shape = self._member(head), self._shape.inner.get(head)
            elif inner := self._enter(head):
                values, shape = inner._find(rest)
            else:
                continue
            if found and values and None in found:
                found = [b if a is None else a for a, b in zip(found, values, strict=True)]
            found = found or values
        return found, shape

    def _member(self, name: str) -> list[Any]:
        if "." in name and not self._has_dotted_names:
            return []
        return self._gather(_reader(self._shape.members[name]))

    @cached_property
    def _has_dotted_names(self) -> bool:
        members = self._shape.members
        return bool(self._gather(_finder(*(members[name] for name in members if "." in name))))

    def _gather(self, read: _Pass) -> list[Any]:
        try:
            return read(self._values)
        except AttributeError:
            struct, nothing = self._shape.struct, self._shape.nothing
            self._values = [value if type(value) is struct else nothing for value in self._values]
            return read(self._values)

    def _enter(self, name: str) -> "_Objects | None":
        if name not in self._inner:
            values = self._member(name)
            self._inner[name] = _Objects(self._shape.inner[name], values) if values else None
        return self._inner[name]


# A comprehension takes half the time of attrgetter. The members' names are ours, such as f0.
@cache
def _reader(member: str) -> _Pass:
    return eval(f"lambda objects: [one.{member} for one in objects]")


@cache
def _finder(*members: str) -> _Pass:
    """Of the objects that have any of these members."""
    has_any = " or ".join(f"one.{member} is not None" for member in members)
    return eval(f"lambda objects: [one for one in objects if {has_any}]")


class JsonRows:
    def __init__(
        self,
        paths: Sequence[str],
        numbers: Collection[str] = (),
        lists: Collection[str] = (),
        exploded: str | None = None,
    ) -> None:
        """`numbers` may be rounded to float64. `lists`, and paths through `exploded`, are lists."""
        self._paths, self._numbers, self._lists, self._exploded = paths, numbers, lists, exploded
        if any(path.count(".") >= _MOST_PATH_PARTS for path in paths):
            raise InputError(f"a path has at most {_MOST_PATH_PARTS} parts")
        try:
            self._shape = _Shape(paths, exploded)
        except ValueError:
            raise InputError("a JSON field's name cannot hold a quote or a backslash") from None
        row = self._shape.struct
        self.nothing = self._shape.nothing
        """A row without fields."""
        self.decode = msgspec.json.Decoder(row).decode
        """One object as a row; raises one of JSON_ERRORS."""
        self._decode_any = msgspec.json.Decoder(row | list[row | _SCALAR | list]).decode  # type: ignore[valid-type]

    def decode_all(self, text: bytes) -> list[Any]:
        """An object or an array as rows, with None for what is no object. Raises InputError."""
        try:
            try:
                found = self._decode_any(text)
            except msgspec.DecodeError:
                if b"NaN" not in text and b"Infinity" not in text:
                    raise
                found = self._decode_any(without_nan(text))
        except RecursionError:
            raise InputError("the JSON is nested too deeply") from None
        except msgspec.ValidationError as error:
            cause = "a number is too large" if "range" in str(error) else "not a JSON object"
            raise InputError(cause) from None
        except ValueError as error:
            raise InputError(f"not JSON: {error}") from None
        rows = found if isinstance(found, list) else [found]
        return [row if type(row) is self._shape.struct else None for row in rows]

    def frame(self, rows: list[Any]) -> pl.DataFrame:
        objects, columns, exploded = _Objects(self._shape, rows), [], self._exploded
        if exploded:
            lists, shape = objects.find(exploded)
            elements, offsets = _flattened(lists)
            within = shape and _Objects(shape, elements)
        for path in self._paths:
            if exploded and f"{path}.".startswith(f"{exploded}."):
                rest = path[len(exploded) + 1 :]
                values = within.find(rest)[0] if within and rest else elements
                column = _grouped(self._column(path, values), offsets)
            elif path in self._lists:
                values, bounds = _flattened(objects.find(path)[0])
                column = _grouped(as_text(self._column(path, values)), bounds)
            else:
                column = self._column(path, objects.find(path)[0])
            columns.append(column)
        return pl.DataFrame(columns)

    def _column(self, path: str, values: list[Any]) -> pl.Series:
        return scalar_column(path, values, path in self._numbers)


def without_nan(text: bytes) -> bytes:
    """With null for NaN and Infinity, which Python writes though JSON has neither."""
    return msgspec.json.encode(json.loads(text, parse_constant=lambda _: None))


def _flattened(values: list[Any]) -> tuple[list[Any], np.ndarray]:
    lists = [value if type(value) is list else [value] for value in values]
    offsets = np.fromiter(chain([0], map(len, lists)), np.int64, len(lists) + 1).cumsum()
    return list(chain.from_iterable(lists)), offsets


def _grouped(elements: pl.Series, offsets: np.ndarray) -> pl.Series:
    return pl.Series(elements.name, pa.LargeListArray.from_arrays(offsets, elements.to_arrow()))
