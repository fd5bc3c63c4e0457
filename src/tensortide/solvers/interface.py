"""What StreamingCP expects of a solver."""

from typing import NamedTuple, Protocol

from tensortide.backends.interface import Backend
from tensortide.tensor.entries import Entries


class Progress(NamedTuple):
    """How one batch went."""

    losses: list[float]
    """The objective after each sweep."""
    fit: float
    """How well the batch is explained: 1 is exactly, 0 no better than the solver's null model."""


class Solver(Protocol):
    """Built as `Solver(settings, state)` once the order is known; it keeps all in the state."""

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        """Learn a batch, growing to `shape`. If this raises, the state is as it was."""

    def retire(self, first: int) -> None:
        """Drop the time rows before `first`, keeping what they taught."""
