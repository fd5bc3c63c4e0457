"""The two ways in which tensortide compiles a function."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import numba

from tensortide.kernels.disk_cache import KernelCache

_Function = TypeVar("_Function", bound=Callable)


def kernel(function: _Function) -> _Function:
    """Compile on first use and keep the result on disk, if there is a folder for it."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    # numba raises this if it finds no folder to write to.
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)
    return cast(_Function, dispatcher)


def inlined(function: _Function) -> _Function:
    """A part of kernels that costs no call, and so may take and return vectors."""
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy")(function))
