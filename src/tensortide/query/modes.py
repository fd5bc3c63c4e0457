"""Modes and ids as users name them."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from tensortide.errors import InputError

Id = str | int | float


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
    """7, 7.0 and "7" are one id."""
    listed = as_list(ids.tolist() if isinstance(ids, np.ndarray) else ids)
    kinds = set(map(type, listed))
    if kinds <= {str, int}:
        return listed if kinds == {str} else list(map(str, listed))
    return list(map(_as_id, listed))


def _as_id(value: Any) -> str:
    if isinstance(value, str | int | np.integer | UUID) and not isinstance(value, bool):
        return str(value)
    # A larger float has lost the last digits of its id.
    if isinstance(value, float | np.floating | Decimal) and abs(float(value)) <= 2**53:
        return str(int(value)) if value == int(value) else str(value)
    raise InputError(f"an id is a string or a number, not {value!r}")
