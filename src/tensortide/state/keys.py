"""Typed names for the parts of a State. `state.schema` declares every one that is stored.

A name may have fields, as in "factor/{mode}", which `at` fills in.
"""

import re
from collections.abc import Callable, Mapping
from copy import copy
from enum import Enum, auto
from typing import Any, Generic, Protocol, Self, TypeVar, overload

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from tensortide.state.state import State
from tensortide.state.table import Table

_T = TypeVar("_T")
_Default = TypeVar("_Default")

IdColumns = Callable[..., Mapping[int, int]]
"""From the model's order and the key's fields, the mode whose row numbers each column holds."""


def cell_columns(order: int, **fields: int) -> dict[int, int]:
    """The id columns of rows that begin with a cell's row in each mode but time."""
    return {mode: mode for mode in range(order - 1)}


class HasMeta(Protocol):
    """A State, or the head of one in Redis."""

    @property
    def meta(self) -> dict[str, Any]: ...


class Rows(Enum):
    """What the rows of a table or an array stand for."""

    OF_MODE = auto()
    """Row i belongs to row i of the factor of the key's `mode` field."""
    OF_TIME = auto()
    """Row i belongs to time row i."""
    OTHER = auto()
    """Records or the rows of a small matrix, whose places say nothing of ids or time."""


class Key:
    def __init__(self, name: str) -> None:
        self.name = self.pattern = name
        """`pattern` stays the name as it was declared."""
        self.fields: dict[str, int] = {}
        self._filled: dict[tuple[tuple[str, int], ...], Self] = {}

    def at(self, **fields: int) -> Self:
        which = tuple(fields.items())
        if which not in self._filled:
            key = copy(self)
            key.name, key.fields, key._filled = self.name.format(**fields), fields, {}
            self._filled[which] = key
        return self._filled[which]

    def matching(self, name: str) -> Self | None:
        """This key with its fields filled in as in `name`, if that is one of its names."""
        found = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>\\d+)", self.name), name)
        return self.at(**{k: int(v) for k, v in found.groupdict().items()}) if found else None


class ValueKey(Key, Generic[_T]):
    """A small value, stored as JSON at every commit. `get` returns a copy, so `set` a change.

    It holds no row of an id: those go in arrays and tables, whose keys say where they are.
    """

    def __init__(self, name: str, kind: type[_T]) -> None:
        super().__init__(name)
        self._kind = kind

    def exists(self, holder: HasMeta) -> bool:
        return self.name in holder.meta

    @overload
    def get(self, holder: HasMeta, /) -> _T: ...

    @overload
    def get(self, holder: HasMeta, default: _Default, /) -> _T | _Default: ...

    def get(self, holder: HasMeta, /, *default: Any) -> Any:
        if default and self.name not in holder.meta:
            return default[0]
        value = holder.meta[self.name]
        # Counters are read and written several times in every window.
        return value if type(value) is self._kind is int else msgspec.convert(value, self._kind)

    def set(self, holder: HasMeta, value: _T) -> None:
        is_plain = type(value) is int
        holder.meta[self.name] = (
            value if is_plain else msgspec.to_builtins(value, enc_hook=np.generic.item)
        )

    def remove(self, holder: HasMeta) -> None:
        holder.meta.pop(self.name, None)


class _MatrixKey(Key):
    def __init__(self, name: str, rows: Rows, id_columns: IdColumns | None = None) -> None:
        super().__init__(name)
        self.rows, self._id_columns = rows, id_columns

    def id_columns(self, order: int) -> Mapping[int, int]:
        """For each column that holds row numbers of a factor, that factor's mode.

        A vector is one column, and a negative number names no row.
        """
        return self._id_columns(order, **self.fields) if self._id_columns else {}


class ArrayKey(_MatrixKey):
    """An array that is stored whole whenever it is `set`, so never change one in place."""

    @property
    def part(self) -> str:
        """Its name in a store or, with fields to fill in, what all of its names start with."""
        return f"array:{self.name}".partition("{")[0]

    def get(self, state: State) -> np.ndarray:
        return state.arrays[self.name]

    def find(self, state: State) -> np.ndarray | None:
        return state.arrays.get(self.name)

    def set(self, state: State, array: np.ndarray) -> None:
        state.arrays[self.name] = array

    def remove(self, state: State) -> None:
        state.arrays.pop(self.name, None)


class TableKey(_MatrixKey):
    """A table, of which only the rows that changed are stored."""

    @property
    def part(self) -> str:
        """Its name in a store or, with fields to fill in, what all of its names start with."""
        return f"table:{self.name}".partition("{")[0]

    def get(self, state: State) -> Table:
        return state.tables[self.name]

    def find(self, state: State) -> Table | None:
        return state.tables.get(self.name)

    def open(self, state: State, columns: int, dtype: DTypeLike) -> Table:
        """The table, made empty if there is none."""
        if self.name not in state.tables:
            state.tables[self.name] = Table(columns, dtype)
        return state.tables[self.name]

    def set(self, state: State, table: Table) -> None:
        state.tables[self.name] = table

    def remove(self, state: State) -> None:
        state.tables.pop(self.name, None)
