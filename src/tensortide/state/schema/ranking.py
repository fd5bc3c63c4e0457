"""What a stream records in order to recommend."""

from tensortide.state.keys import Rows, TableKey

SEEN = TableKey("seen/{low}-{high}", Rows.OTHER, lambda order, low, high: {0: low, 1: high})
"""int32. Each pair of rows of two modes that has occurred in an event, once, oldest first."""


def seen_pairs(mode: int, other: int) -> TableKey:
    return SEEN.at(low=min(mode, other), high=max(mode, other))
