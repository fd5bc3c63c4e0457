"""What StreamingCP expects of a solver."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.interface import Backend
from tensortide.core.settings import Settings
from tensortide.state import State
from tensortide.state.component_map import ComponentMap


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

    def erase(self, mode: int, rows: np.ndarray) -> None:
        """Forget these ascending, written rows of a mode that is not time.

        A later batch may use them for new ids.
        """

    def resize(self, rank: int) -> ComponentMap:
        """Bring the state to another rank. A new solver has to go on from it."""


SolverFactory = Callable[[Settings, State], Solver]
