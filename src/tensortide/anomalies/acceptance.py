"""Accepting a lasting change on request."""

from tensortide.state import State
from tensortide.state.schema.anomalies import COURSE


def accept_changes(state: State, position: int | None = None) -> bool:
    """What alerted by the window at `position`, or begins to in the next, is usual from now on.

    By default that is the newest window. Returns whether the state has changed.
    """
    if (course := COURSE.get(state, None)) is None:
        return False
    position = course.newest if position is None else position
    if position > course.newest or (course.accepted is not None and course.accepted >= position):
        return False
    course.accepted = position
    COURSE.set(state, course)
    return True
