"""The reductions and updates that may be sent to a worker, by name."""

from importlib import import_module
from pkgutil import walk_packages
from typing import TypeVar

from tensortide import solvers

_Step = TypeVar("_Step", bound=type)

_STEPS: dict[str, type] = {}


def step(kind: _Step) -> _Step:
    """Register a dataclass that implements `Reduction` or `Update`."""
    _STEPS[kind.__name__] = kind
    return kind


def known_steps() -> dict[str, type]:
    for module in walk_packages(solvers.__path__, f"{solvers.__name__}."):
        import_module(module.name)
    return _STEPS
