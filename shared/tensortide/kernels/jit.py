"""The two ways in which tensortide compiles a function."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable)


def kernel(function: _Function) -> _Function:
    """Compile on first use and keep the result on disk.

    numba only notices edits to the kernel's own file: after changing something that it calls in
    another file, delete `__pycache__`.
    """
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: _Function) -> _Function:
    """A part of kernels that costs no call, and so may take and return vectors."""
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy")(function))
