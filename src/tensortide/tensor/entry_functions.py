"""Functions of a batch's entries that can run wherever those entries are."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

_Function = TypeVar("_Function", bound=Callable)

ENTRY_FUNCTIONS: dict[tuple[str, str], Callable] = {}
"""By module and name. A shard runs no others."""


class BySlice(NamedTuple):
    """A row for each slice of a mode, or for its first slices only.

    As an argument of an entry function it is cut to the slices at hand, and in a result that is
    added up it goes back to the batch's slices.
    """

    mode: int
    values: np.ndarray


def by_mode(arrays: Iterable[np.ndarray]) -> list[BySlice]:
    return [BySlice(mode, values) for mode, values in enumerate(arrays)]


def entry_function(function: _Function) -> _Function:
    """Declare a module's function whose first argument is the `Entries` of one shard, or all.

    Its other arguments and its result are arrays, numbers, strings or None, or tuples and lists of
    these. Messages are checked against its annotations. It must not change its arguments.
    """
    ENTRY_FUNCTIONS[function.__module__, function.__name__] = function
    return function
