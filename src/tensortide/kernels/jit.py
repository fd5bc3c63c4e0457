"""The two ways in which tensortide compiles a function."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import types
from numba.core.registry import CPUDispatcher

from tensortide.kernels.disk_cache import KernelCache

_Function = TypeVar("_Function", bound=Callable)

_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Dispatcher(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        # numba would compile the function once more for each constant that a caller passes.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


def kernel(function: _Function) -> _Function:
    """Compile on first use and keep the result on disk, if there is a folder for it."""
    dispatcher = _Dispatcher(function, targetoptions=_OPTIONS | {"nogil": True})
    # numba raises this if it finds no folder to write to.
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)
    return cast(_Function, dispatcher)


def inlined(function: _Function) -> _Function:
    """A part of kernels that costs no call, and so may take and return vectors."""
    return cast(_Function, _Dispatcher(function, targetoptions=_OPTIONS | {"forceinline": True}))
