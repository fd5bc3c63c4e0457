"""Escaping a local optimum: fit with spare components, then give up the least useful ones."""

import numpy as np

from tensortide.solvers.auto.drafts import Draft
from tensortide.solvers.auto.mortality import discounts

_SWEEPS_BEFORE, _SWEEPS_WITH_SPARES, _SWEEPS_AFTER = 3, 15, 10
_TOLERANCE = 1e-5
_ANCHOR_SAMPLE = 2048
# Shares of the explained loss. A round is undone below the first, which is well above rounding,
# and has paid for itself above the second.
_LEAST_GAIN, _GOOD_GAIN = 2e-6, 1e-3


def search(draft: Draft, rounds: int, earlier: np.ndarray, rng: np.random.Generator) -> bool:
    """Improve the draft, and tell whether that was worth it. Components keep their places.

    `earlier` is the components' activity in the time steps before the draft's.
    """
    rank, fruitful = draft.rank, False
    draft.converge(_SWEEPS_BEFORE, _TOLERANCE)
    best = draft.explained()
    for _ in range(rounds):
        undo = draft.checkpoint()
        draft.add(_anchors(draft, max(2, rank // 2), rng), rng)
        draft.converge(_SWEEPS_WITH_SPARES, _TOLERANCE)
        buried = draft.prune(rank, discounts(earlier, *draft.activity(), draft.overlaps()))
        draft.converge(_SWEEPS_AFTER, _TOLERANCE)
        gain = draft.explained() - best
        fruitful |= buried or gain > _GOOD_GAIN * abs(best)
        if buried or gain > _LEAST_GAIN * abs(best):
            best += gain
        else:
            undo()
    draft.arrange(match(draft.likeness()))
    return fruitful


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
