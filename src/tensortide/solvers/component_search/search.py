"""Escaping a local optimum: fit with spare components, then give up the least useful ones."""

import math
from typing import NamedTuple

import numpy as np

from tensortide.errors import DivergedError
from tensortide.solvers.component_search.interface import Draft, Effort
from tensortide.solvers.component_search.staleness import prognosis

_TOLERANCE = 1e-5
_ANCHOR_SAMPLE = 2048
# Shares of the explained loss. A round is undone below the first, which is well above rounding,
# and has paid for itself above the second.
_LEAST_GAIN, _GOOD_GAIN = 2e-6, 1e-3


class Outcome(NamedTuple):
    fruitful: bool
    """Whether the search paid, or the next one is likely to."""
    since_death: int
    """If a dead component made room for a new one, the steps since it was active. Else 0."""


def search(draft: Draft, effort: Effort, earlier: np.ndarray, rng: np.random.Generator) -> Outcome:
    """Improve the draft. Components keep their places.

    `earlier` is the components' activity in the time steps before the draft's.
    """
    fruitful, since_death, best = False, 0, None
    if effort.before:
        draft.converge(effort.before, _TOLERANCE)
        best = draft.explained()
    for _ in range(effort.rounds if draft.entries.values.any() else 0):
        undo = draft.checkpoint()
        try:
            silence, buried = _grow_and_prune(draft, effort, earlier, rng)
        except DivergedError:
            # Spares with nothing to fit can blow up rounding errors. The batch is not at fault.
            undo()
            continue
        explained = draft.explained()
        gain = (explained - best) / abs(best) if best else math.inf
        fruitful |= gain > _GOOD_GAIN or silence > 0
        if buried or gain > _LEAST_GAIN:
            best, since_death = explained, silence if buried else since_death
        else:
            undo()
    draft.arrange(match(draft.likeness()))
    return Outcome(fruitful, since_death)


def _grow_and_prune(
    draft: Draft, effort: Effort, earlier: np.ndarray, rng: np.random.Generator
) -> tuple[int, bool]:
    """The silence of a component whose place a new pattern claims, and whether it was buried."""
    rank = draft.rank
    draft.add(_anchors(draft, max(4, rank // 2), rng), rng)
    draft.converge(effort.with_spares, _TOLERANCE)
    outlook = prognosis(earlier, *draft.activity(), draft.overlaps())
    buried = draft.prune(rank, outlook)
    draft.converge(effort.after, _TOLERANCE)
    return outlook.silence, buried


def match(likeness: np.ndarray) -> np.ndarray:
    """For each row a column of its own. The most alike pairs choose first."""
    rank = len(likeness)
    # Coarse scores tie exactly where rounding would otherwise decide; staying in place then wins.
    scores = likeness.round(2) + 0.005 * np.eye(rank)
    columns = np.empty(rank, np.intp)
    for _ in range(rank):
        row, column = divmod(int(scores.argmax()), rank)
        columns[row] = column
        scores[row] = scores[:, column] = -1
    return columns


def _anchors(draft: Draft, count: int, rng: np.random.Generator) -> np.ndarray:
    """Distinct entries, drawn with a chance that follows their misfit."""
    sizes = np.abs(draft.entries.values)
    sample = np.union1d(rng.integers(len(sizes), size=_ANCHOR_SAMPLE), sizes.argmax())
    # A huge value may be fitted well only because every component has bent toward it.
    chances = draft.misfits(sample) + 0.01 * sizes[sample] + 1e-100
    return sample[np.argsort(rng.exponential(size=len(sample)) / chances)[:count]]
