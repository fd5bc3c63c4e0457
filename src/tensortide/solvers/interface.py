"""What StreamingCP expects of a solver."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.core.settings import Settings
from tensortide.state import State


class Progress(NamedTuple):
    """How one batch went."""

    losses: list[float]
    """The objective after each sweep."""
    fit: float
    """How well the batch is explained: 1 is exactly, 0 no better than the solver's null model."""


class Solver(Protocol):
    """Built once the order is known. It keeps all that it learns in the state."""

    def fit(self, entries: Batch, shape: tuple[int, ...], backend: Backend) -> Progress:
        """Learn a batch, growing to `shape`. If this raises, the state is as it was."""

    def retire(self, first: int) -> None:
        """Drop the time rows before `first`, keeping what they taught."""


SolverFactory = Callable[[Settings, State], Solver]
