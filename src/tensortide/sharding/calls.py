"""Entry functions by name, with the types that their messages are checked against."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, get_type_hints

from tensortide.sharding.codec import require
from tensortide.tensor.entry_functions import ENTRY_FUNCTIONS


class Signature(NamedTuple):
    function: Callable
    arguments: list[Any]
    """The types of all but the entries."""
    result: Any


@cache
def signature(module: str, name: str) -> Signature:
    if (module, name) not in ENTRY_FUNCTIONS and module.startswith("tensortide."):
        with suppress(ImportError):
            import_module(module)
    require((module, name) in ENTRY_FUNCTIONS, f"this release has no entry function {name!r}")
    function = ENTRY_FUNCTIONS[module, name]
    _, *arguments, result = get_type_hints(function).values()
    return Signature(function, arguments, result)
