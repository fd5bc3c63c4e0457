"""Telling a component whose pattern has ended from one that only pauses."""

from typing import NamedTuple

import numpy as np

# A component is idle in a step where it has less than this share of its usual activity.
_IDLE_SHARE = 0.1
# It takes this many steps to call a pattern established, or an idle spell final.
_LASTING = 8
# However long it was active, a stale component is worth only so many of its usual steps.
_STALE_STEPS_OF_WORTH = 4
# Components with this overlap carry the same pattern.
_SAME_PATTERN = 0.35
# A new pattern claims a place if it lately had this share of the idle one's usual activity.
_RECENT_STEPS, _DEMAND = 5, 0.2


class Staleness(NamedTuple):
    discounts: np.ndarray
    """The share of each component's worth that still counts: 1 unless it has gone stale."""
    evictable: np.ndarray
    """Whether a component's history may be forgotten, to make room for a new pattern."""
    idle_steps: int
    """For how many steps the discounted component has been idle, or 0 if there is none."""


def assess_staleness(
    earlier: np.ndarray,
    recent: np.ndarray,
    totals: np.ndarray,
    overlaps: np.ndarray,
    order: np.ndarray | slice = slice(None),
) -> Staleness:
    """`recent` and `totals` are a candidate's activity, whose last components are extras.
    `earlier` is the others' activity in the steps learnt before. `order` sorts all the steps by
    time, which a backfill needs."""
    known = earlier.shape[1]
    activity = np.vstack([np.pad(earlier, ((0, 0), (0, len(totals) - known))), recent])[order]
    newest = activity[-min(_RECENT_STEPS, len(recent)) :]
    activity = activity[activity.any(axis=1)]
    usual = np.square(activity).sum(axis=0) / (activity.sum(axis=0) + 1e-100)
    active = activity > _IDLE_SHARE * usual
    overdue = np.array([_overdue(*pair) for pair in zip(activity.T, active.T, strict=True)])
    current = overdue <= 0
    novel = ~(overlaps[known:, :known][:, current[:known]] > _SAME_PATTERN).any(axis=1)
    # The median keeps the past from being given up for a mere burst.
    demand = np.median(newest[:, known:], axis=0).max(initial=0, where=novel)
    stale = (
        ~current & ~(overlaps[:, current] > _SAME_PATTERN).any(axis=1) & (demand > _DEMAND * usual)
    )
    discounts, evictable = np.ones(len(totals)), np.zeros(len(totals), bool)
    if not stale.any():
        return Staleness(discounts, evictable, 0)
    least = np.where(stale, totals, np.inf).argmin()
    # A new pattern can show no more steps than the candidate has.
    worth = min(_STALE_STEPS_OF_WORTH, len(recent) / 2) * usual[least]
    discounts[least], evictable[least] = min(1, worth / totals[least]), overdue[least] >= _LASTING
    return Staleness(discounts, evictable, int(active[::-1, least].argmax()))


def _overdue(activity: np.ndarray, active: np.ndarray) -> int:
    """By how many steps an established component's idle spell is longer than it ever was."""
    steps = np.flatnonzero(active)
    # Of a component that only ever came in bursts, idleness says nothing.
    if len(steps) < _LASTING or 2 * len(steps) < steps[-1] - steps[0]:
        return 0
    span, since = activity[steps[0] : steps[-1] + 1], activity[steps[-1] + 1 :]
    if since.sum() >= _IDLE_SHARE * span.mean() * len(since):
        return 0
    return len(since) - 2 * int(np.diff(steps).max()) + 1
