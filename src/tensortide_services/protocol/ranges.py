"""Naming events by where they are in a partition and the window that they belong to."""

from collections.abc import Iterable
from typing import NamedTuple

NEAR_OFFSETS = 10_000
"""Reading through so many messages is no slower than seeking past them."""


class Range(NamedTuple):
    """A row of WAITING. Both ends are included."""

    source: int
    first: int
    last: int
    oldest: int
    newest: int
    since: int = 0
    events: int = 0


def spans(ranges: Iterable[tuple[int, int]]) -> list[range]:
    """The offsets to read for these first and last ones, in ascending order."""
    joined: list[range] = []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1].stop + NEAR_OFFSETS:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, last + 1))
        else:
            joined.append(range(first, last + 1))
    return joined
