"""What a loss provides so that the search for better components can run on it."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from tensortide.backends.interface import Backend
from tensortide.solvers.component_search.staleness import Prognosis
from tensortide.solvers.interface import Progress
from tensortide.tensor.entries import Entries


class Effort(NamedTuple):
    """The most sweeps for a batch, and for each stage of a search."""

    batch: int
    before: int
    """With none, there is nothing to compare with, and the first round stands."""
    with_spares: int
    after: int
    rounds: int = 1


class Draft(Protocol):
    """A model on its way to fitting some entries and the history. The state does not see it."""

    entries: Entries
    rank: int

    def converge(self, sweeps: int, tolerance: float) -> Progress: ...

    def explained(self) -> float:
        """How far the loss was below a null model's after the last sweep."""

    def checkpoint(self) -> Callable[[], None]:
        """A function that brings the draft back to where it is now."""

    def misfits(self, sample: np.ndarray) -> np.ndarray:
        """The loss that a better model could save on each of these entries."""

    def add(self, anchors: np.ndarray, rng: np.random.Generator) -> None:
        """Start one more component around each of these entries."""

    def activity(self) -> tuple[np.ndarray, np.ndarray]:
        """How much each component explains in each of the entries' time steps, and in all time."""

    def overlaps(self) -> np.ndarray:
        """From 0 to 1, how alike each two components are in their ids."""

    def prune(self, rank: int, outlook: Prognosis) -> bool:
        """Give up the components that cost least, each at its discount.

        Returns whether a dead one was among them. Its history is then forgotten.
        """

    def likeness(self) -> np.ndarray:
        """As `overlaps`, between each stored component (row) and each of the draft's (column)."""

    def arrange(self, columns: np.ndarray) -> None:
        """Put the components in this order."""


_Draft = TypeVar("_Draft", bound=Draft)


class Learner(Protocol[_Draft]):
    """Makes drafts from the state, and writes them back."""

    effort: Effort
    """What is enough once there is a model to start from."""
    outsize_effort: Effort
    """For the search that a batch far larger than usual gets before anything else."""

    def draft(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> _Draft:
        """A draft for entries that the model has not seen."""

    def redraft(self, entries: Entries, backend: Backend) -> _Draft:
        """A draft for learning again all entries of the newest time steps."""

    def keep(self, draft: _Draft, shape: tuple[int, ...]) -> None: ...

    def activity(self, steps: np.ndarray, size: int) -> np.ndarray:
        """As a draft's, for stored time steps, once there are `size` of them."""

    def retire(self, first: int) -> None: ...
