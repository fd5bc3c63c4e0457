"""Modes and ids as users name them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensortide.errors import InputError

Id = str | int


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
