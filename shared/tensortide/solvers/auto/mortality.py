"""Telling a component whose pattern has ended from one that only pauses."""

import numpy as np

# A component is silent in a step where it has less than this share of its usual activity.
_QUIET = 0.1
# It is dead after this many silent steps, plus twice its longest earlier pause.
_SILENCE = 8
# However long it lived, it is then worth only so many of its usual steps.
_PENSION = 8
# A living component with this overlap carries the same pattern on.
_SUCCESSOR = 0.3


def discounts(
    earlier: np.ndarray, recent: np.ndarray, totals: np.ndarray, overlaps: np.ndarray
) -> np.ndarray:
    """The share of each component's worth that still counts: 1 unless it is dead.

    `recent` and `totals` are a draft's activity, and `earlier` that of the steps before.
    """
    activity = np.zeros((len(earlier) + len(recent), len(totals)))
    activity[: len(earlier), : earlier.shape[1]], activity[len(earlier) :] = earlier, recent
    activity = activity[activity.any(axis=1)]
    usual = np.square(activity).sum(axis=0) / (activity.sum(axis=0) + 1e-100)
    active = activity > _QUIET * usual
    dead = ~active[-_SILENCE:].any(axis=0)
    for component in np.flatnonzero(dead):
        steps = np.flatnonzero(active[:, component])
        dead[component] = (
            len(steps) > 1 and len(active) - steps[-1] > _SILENCE + 2 * np.diff(steps).max()
        )
    dead &= ~(overlaps[:, ~dead] > _SUCCESSOR).any(axis=1)
    # A newcomer can show no more steps than the draft has.
    pension = min(_PENSION, len(recent) / 2) * usual
    return np.where(dead, np.minimum(1, pension / (totals + 1e-100)), 1.0)
