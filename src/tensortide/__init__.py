"""A CP decomposition that follows a stream of events."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensortide.errors import TensortideError

if TYPE_CHECKING:
    from tensortide.client import Client
    from tensortide.event_model import EventModel
    from tensortide.model import StreamingCP
    from tensortide.solvers.online_gcp.scores import global_losses, local_losses

__all__ = [
    "Client",
    "EventModel",
    "StreamingCP",
    "TensortideError",
    "global_losses",
    "local_losses",
]

# Imported on first use, so that a program that only reads a model never loads numba.
_HOMES = {
    "Client": "tensortide.client",
    "EventModel": "tensortide.event_model",
    "StreamingCP": "tensortide.model",
    "global_losses": "tensortide.solvers.online_gcp.scores",
    "local_losses": "tensortide.solvers.online_gcp.scores",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tensortide' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
