"""Which events a model has learnt from files and frames, and so must not learn from a topic."""

from tensortide.state.keys import ArrayKey, Rows

COVERED_SPANS = ArrayKey("coverage/spans", Rows.OTHER)
"""An int64 row for each window, in time order: its start, and the first and last time of its events
other than the newest."""
NEWEST_EVENTS = ArrayKey(
    "coverage/newest", Rows.OTHER, lambda order: {2 + mode: mode for mode in range(order - 1)}
)
"""An int64 row for each of the newest events: its time, its fingerprint and its ids' rows."""
