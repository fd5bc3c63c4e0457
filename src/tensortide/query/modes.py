"""Modes and ids as users name them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensortide.errors import InputError

Id = str | int


class UnknownIdError(InputError):
    """The model has not seen the ids that the message names. It is an `InputError`."""

    @classmethod
    def of(cls, mode: str, ids: list[str]) -> "UnknownIdError":
        more = f" or {len(ids) - 3} more" if len(ids) > 3 else ""
        return cls(f"the model has not seen the {mode} {', '.join(map(repr, ids[:3]))}{more}")


def find_mode(names: list[str], mode: str | int) -> int:
    """The number of a mode that is given by its name or its number."""
    if isinstance(mode, int) and 0 <= mode < len(names):
        return mode
    if mode not in names:
        raise InputError(f"there is no mode {mode!r}; the model has {', '.join(names)}")
    return names.index(str(mode))


def as_list(values: Any) -> list[Any]:
    """A single value, or any collection or column of them, as a list."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return [values]
    return list(values)


def as_ids(ids: Id | Iterable[Id]) -> list[str]:
    """7 and "7" are one id."""
    listed = as_list(ids.tolist() if isinstance(ids, np.ndarray) else ids)
    kinds = set(map(type, listed))
    for kind in kinds:
        if kind is bool or not issubclass(kind, str | int | np.integer):
            wrong = next(value for value in listed if type(value) is kind)
            raise InputError(f"an id is a string or an integer, not {wrong!r}")
    return listed if kinds == {str} else list(map(str, listed))
