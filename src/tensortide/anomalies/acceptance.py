"""Accepting a lasting change on request."""

from tensortide.state import State
from tensortide.state.schema.anomalies import COURSE


def accept_changes(state: State, position: int | None = None) -> None:
    """What alerted by the window at `position`, or begins to in the next, is usual from now on.

    By default that is the newest window.
    """
    if (course := COURSE.get(state, None)) is None:
        return
    position = course.newest if position is None else position
    if position <= course.newest and (course.accepted is None or course.accepted < position):
        course.accepted = position
        COURSE.set(state, course)
