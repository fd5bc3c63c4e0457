"""A CP decomposition that follows a stream of events."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensortide.errors import TensortideError

if TYPE_CHECKING:
    from tensortide.client import Client
    from tensortide.model import StreamingCP

__all__ = ["Client", "StreamingCP", "TensortideError"]

# Imported on first use, so that a program that only reads a model never loads numba.
_HOMES = {"Client": "tensortide.client", "StreamingCP": "tensortide.model"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tensortide' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
