"""Escaping a local optimum: fit with extra components, then give up the least useful ones."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.summaries import sample, squared_norm
from tensortide.errors import DivergedError
from tensortide.solvers.component_search.staleness import Staleness, assess_staleness
from tensortide.solvers.interface import Progress
from tensortide.solvers.matching import match_components
from tensortide.tensor.entries import Entries

_TOLERANCE = 1e-5
_ANCHOR_SAMPLE = 2048
# At a high rank, a sweep costs the cube of the number of components.
_MOST_EXTRAS = 64
# Shares of the explained loss. A round is undone below the first, which is well above rounding,
# and has paid for itself above the second.
_LEAST_GAIN, _GOOD_GAIN = 2e-6, 1e-3


class IterationBudget(NamedTuple):
    """The most sweeps for a batch, and for each stage of a search."""

    batch: int
    before: int
    """With none, there is nothing to compare with, and the first round stands."""
    with_extras: int
    after: int
    rounds: int = 1


class Candidate(Protocol):
    """A model on its way to fitting some entries and the history. The state does not see it."""

    entries: Batch
    rank: int

    def converge(self, sweeps: int, tolerance: float) -> Progress: ...

    def explained(self) -> float:
        """How far the loss was below a null model's after the last sweep."""

    def share_of_history(self) -> float:
        """The entries' part of all that the model has to explain."""

    def checkpoint(self) -> Callable[[], None]:
        """A function that brings the candidate back to where it is now."""

    def misfits(self, entries: Entries) -> np.ndarray:
        """The loss that a better model could save on each of these entries."""

    def add(self, anchors: Entries, rng: np.random.Generator) -> None:
        """Start one more component around each of these entries."""

    def activity(self) -> tuple[np.ndarray, np.ndarray]:
        """How much each component explains in each of the entries' time steps, and in all time."""

    def overlaps(self) -> np.ndarray:
        """From 0 to 1, how alike each two components are in their ids."""

    def prune(self, rank: int, staleness: Staleness) -> bool:
        """Give up the components that cost least, each at its discount.

        Returns whether one was evicted, which means that its history is forgotten.
        """

    def similarity(self) -> np.ndarray:
        """As `overlaps`, between each stored component (row) and each of these (column)."""

    def arrange(self, columns: np.ndarray) -> None:
        """Put the components in this order."""


class SearchResult(NamedTuple):
    paid_off: bool
    """Whether the search paid, or the next one is likely to."""
    evicted_after: int
    """If a component was evicted for a new one, the steps since it was active. Else 0."""


class EarlierSteps(NamedTuple):
    activity: np.ndarray
    """The components', in time steps that were learnt before the candidate's."""
    order: np.ndarray
    """What puts those steps, followed by the candidate's, in order of time."""


def search(
    candidate: Candidate, budget: IterationBudget, earlier: EarlierSteps, rng: np.random.Generator
) -> SearchResult:
    """Improve the candidate. Components keep their places."""
    paid_off, evicted_after, best = False, 0, None
    if budget.before:
        candidate.converge(budget.before, _TOLERANCE)
        best = candidate.explained()
    for _ in range(budget.rounds if squared_norm(candidate.entries) else 0):
        undo = candidate.checkpoint()
        try:
            idle_steps, evicted = _grow_and_prune(candidate, budget, earlier, rng)
        except DivergedError:
            # Extras with nothing to fit can blow up rounding errors. The batch is not at fault.
            undo()
            continue
        explained = candidate.explained()
        gain = (explained - best) / abs(best) if best else math.inf
        paid_off |= gain > _GOOD_GAIN or idle_steps > 0
        if evicted or gain > _LEAST_GAIN:
            best, evicted_after = explained, idle_steps if evicted else evicted_after
        else:
            undo()
    candidate.arrange(match_components(candidate.similarity()))
    return SearchResult(paid_off, evicted_after)


def _grow_and_prune(
    candidate: Candidate, budget: IterationBudget, earlier: EarlierSteps, rng: np.random.Generator
) -> tuple[int, bool]:
    """The idle steps of the stale component, if there is one, and whether it was evicted."""
    rank = candidate.rank
    candidate.add(_anchors(candidate, min(max(4, rank // 2), _MOST_EXTRAS), rng), rng)
    candidate.converge(budget.with_extras, _TOLERANCE)
    staleness = assess_staleness(
        earlier.activity, *candidate.activity(), candidate.overlaps(), earlier.order
    )
    evicted = candidate.prune(rank, staleness)
    candidate.converge(budget.after, _TOLERANCE)
    return staleness.idle_steps, evicted


def _anchors(candidate: Candidate, count: int, rng: np.random.Generator) -> Entries:
    """Distinct entries, drawn with a chance that follows their misfit."""
    drawn = sample(candidate.entries, _ANCHOR_SAMPLE, int(rng.integers(2**63)), with_largest=True)
    # A huge value may be fitted well only because every component has bent toward it.
    chances = candidate.misfits(drawn) + 0.01 * np.abs(drawn.values) + 1e-100
    return drawn.select(np.argsort(rng.exponential(size=drawn.nnz) / chances)[:count])
