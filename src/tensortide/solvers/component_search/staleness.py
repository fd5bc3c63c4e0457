"""Telling a component whose pattern has ended from one that only pauses."""

from typing import NamedTuple

import numpy as np

# A component is silent in a step where it has less than this share of its usual activity.
_QUIET = 0.1
# It takes this many steps to call a pattern established, or a silence final.
_LASTING = 8
# However long it lived, a dying component is worth only so many of its usual steps.
_PENSION = 4
# Components with this overlap carry the same pattern.
_KINSHIP = 0.35
# A new pattern claims a place if it lately had this share of the silent one's usual activity.
_RECENT_STEPS, _DEMAND = 5, 0.2


class Prognosis(NamedTuple):
    discounts: np.ndarray
    """The share of each component's worth that still counts: 1 unless it has fallen silent."""
    dead: np.ndarray
    """Whether a component's history may be forgotten, to make room for a new pattern."""
    silence: int
    """For how many steps the discounted component has been silent, or 0 if there is none."""


def prognosis(
    earlier: np.ndarray, recent: np.ndarray, totals: np.ndarray, overlaps: np.ndarray
) -> Prognosis:
    """`recent` and `totals` are a draft's activity, whose last components are spares. `earlier` is
    the others' activity in the steps before."""
    known = earlier.shape[1]
    activity = np.vstack([np.pad(earlier, ((0, 0), (0, len(totals) - known))), recent])
    activity = activity[activity.any(axis=1)]
    usual = np.square(activity).sum(axis=0) / (activity.sum(axis=0) + 1e-100)
    active = activity > _QUIET * usual
    overdue = np.array([_overdue(*pair) for pair in zip(activity.T, active.T, strict=True)])
    living = overdue <= 0
    novel = ~(overlaps[known:, :known][:, living[:known]] > _KINSHIP).any(axis=1)
    # The median keeps the past from being given up for a mere burst.
    demand = np.median(recent[-_RECENT_STEPS:, known:], axis=0).max(initial=0, where=novel)
    dying = ~living & ~(overlaps[:, living] > _KINSHIP).any(axis=1) & (demand > _DEMAND * usual)
    discounts, dead = np.ones(len(totals)), np.zeros(len(totals), bool)
    if not dying.any():
        return Prognosis(discounts, dead, 0)
    least = np.where(dying, totals, np.inf).argmin()
    # A newcomer can show no more steps than the draft has.
    pension = min(_PENSION, len(recent) / 2) * usual[least]
    discounts[least], dead[least] = min(1, pension / totals[least]), overdue[least] >= _LASTING
    return Prognosis(discounts, dead, int(active[::-1, least].argmax()))


def _overdue(activity: np.ndarray, active: np.ndarray) -> int:
    """By how many steps an established component's silence is longer than it ever was."""
    steps = np.flatnonzero(active)
    # Of a component that only ever came in bursts, silence says nothing.
    if len(steps) < _LASTING or 2 * len(steps) < steps[-1] - steps[0]:
        return 0
    life, since = activity[steps[0] : steps[-1] + 1], activity[steps[-1] + 1 :]
    if since.sum() >= _QUIET * life.mean() * len(since):
        return 0
    return len(since) - 2 * int(np.diff(steps).max()) + 1
