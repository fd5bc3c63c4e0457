"""Every stored part of a model, with its type and meaning, in a module for each of its owners."""

from collections.abc import Iterator
from importlib import import_module
from pkgutil import iter_modules

from tensortide.state.keys import Key


def declared_keys(*owners: str) -> Iterator[Key]:
    """Those of the modules named, or of all."""
    for owner in owners or (module.name for module in iter_modules(__path__)):
        members = vars(import_module(f"{__name__}.{owner}")).values()
        yield from (member for member in members if isinstance(member, Key))
