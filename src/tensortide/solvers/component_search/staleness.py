"""Telling a component whose pattern has ended from one that only pauses."""

from typing import NamedTuple

import numpy as np

from tensortide.kernels.jit import kernel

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
    activity = np.zeros((len(earlier) + len(recent), len(totals)))
    activity[: len(earlier), :known], activity[len(earlier) :] = earlier, recent
    activity = activity[order]
    newest = activity[-min(_RECENT_STEPS, len(recent)) :]
    activity = activity[activity.any(axis=1)]
    usual = np.square(activity).sum(axis=0) / (activity.sum(axis=0) + 1e-100)
    active = activity > _IDLE_SHARE * usual
    overdue = _overdue(activity, active)
    current = overdue <= 0
    discounts, evictable = np.ones(len(totals)), np.zeros(len(totals), bool)
    if current.all():
        return Staleness(discounts, evictable, 0)
    novel = ~(overlaps[known:, :known][:, current[:known]] > _SAME_PATTERN).any(axis=1)
    # The median keeps the past from being given up for a mere burst.
    demand = np.median(newest[:, known:], axis=0).max(initial=0, where=novel)
    stale = (
        ~current & ~(overlaps[:, current] > _SAME_PATTERN).any(axis=1) & (demand > _DEMAND * usual)
    )
    if not stale.any():
        return Staleness(discounts, evictable, 0)
    least = np.where(stale, totals, np.inf).argmin()
    # A new pattern can show no more steps than the candidate has.
    worth = min(_STALE_STEPS_OF_WORTH, len(recent) / 2) * usual[least]
    discounts[least], evictable[least] = min(1, worth / totals[least]), overdue[least] >= _LASTING
    return Staleness(discounts, evictable, int(active[::-1, least].argmax()))


@kernel
def _overdue(activity: np.ndarray, active: np.ndarray) -> np.ndarray:
    """By how many steps each established component's idle spell is longer than it ever was."""
    overdue = np.zeros(activity.shape[1], np.int64)
    for r in range(len(overdue)):
        steps = first = last = longest = 0
        during = since = 0.0
        for step in range(len(activity)):
            since += activity[step, r]
            if active[step, r]:
                if steps:
                    during, longest = during + since, max(longest, step - last)
                else:
                    during, first = activity[step, r], step
                steps, last, since = steps + 1, step, 0.0
        idle = len(activity) - 1 - last
        # Of a component that only ever came in bursts, idleness says nothing.
        is_established = steps >= _LASTING and 2 * steps >= last - first
        if is_established and since < _IDLE_SHARE * during / (last + 1 - first) * idle:
            overdue[r] = idle - 2 * longest + 1
    return overdue
