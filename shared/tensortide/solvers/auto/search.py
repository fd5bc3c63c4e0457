"""Escaping a local optimum: fit with spare components, then give up the least useful ones."""

import math
from typing import NamedTuple

import numpy as np

from tensortide.solvers.auto.drafts import Draft, Effort
from tensortide.solvers.auto.mortality import prognosis

_TOLERANCE = 1e-5
_ANCHOR_SAMPLE = 2048
# Shares of the explained loss. A round is undone below the first, which is well above rounding,
# and has paid for itself above the second.
_LEAST_GAIN, _GOOD_GAIN = 2e-6, 1e-3


class Outcome(NamedTuple):
    fruitful: bool
    """Whether the search paid, or the next one is likely to."""
    buried: bool
    """Whether a dead component made room for a new one."""


def search(draft: Draft, effort: Effort, earlier: np.ndarray, rng: np.random.Generator) -> Outcome:
    """Improve the draft. Components keep their places.

    `earlier` is the components' activity in the time steps before the draft's.
    """
    rank, fruitful, buried, best = draft.rank, False, False, None
    if effort.before:
        draft.converge(effort.before, _TOLERANCE)
        best = draft.explained()
    for _ in range(effort.rounds if draft.entries.values.any() else 0):
        undo = draft.checkpoint()
        draft.add(_anchors(draft, max(4, rank // 2), rng), rng)
        draft.converge(effort.with_spares, _TOLERANCE)
        outlook = prognosis(earlier, *draft.activity(), draft.overlaps())
        burial = draft.prune(rank, outlook)
        draft.converge(effort.after, _TOLERANCE)
        explained = draft.explained()
        gain = (explained - best) / abs(best) if best else math.inf
        fruitful |= gain > _GOOD_GAIN or bool(outlook.discounts.min() < 1)
        if burial or gain > _LEAST_GAIN:
            best, buried = explained, buried or burial
        else:
            undo()
    draft.arrange(match(draft.likeness()))
    return Outcome(fruitful, buried)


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
