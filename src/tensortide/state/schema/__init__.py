"""Every stored part of a model, with its type and meaning, in a module for each of its owners."""

from collections.abc import Iterator
from importlib import import_module
from pkgutil import iter_modules

from tensortide.state.keys import Key


def declared_keys() -> Iterator[Key]:
    for module in iter_modules(__path__, f"{__name__}."):
        members = vars(import_module(module.name)).values()
        yield from (member for member in members if isinstance(member, Key))
