"""What is stored so that ids can be erased and expire, and their rows be used again."""

from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey

FREED = TableKey("ids/{mode}/freed", Rows.OTHER, lambda order, mode: {0: mode})
"""int32. The rows whose ids were erased, in that order, which is also the order of their reuse."""
REUSED = ValueKey("ids/{mode}/reused", int)
"""The first record of `FREED` whose row is still vacant. Readers catch up by the earlier ones."""

LAST_SEEN = TableKey("expiry/{mode}/last", Rows.OF_MODE)
"""int64. The place in `TIME_POSITIONS` of each id's latest window, plus `SEEN_OFFSET`."""
SEEN_OFFSET = 2**60
"""So that zero can stand for a vacant row."""
SWEPT = ValueKey("expiry/{mode}/swept", int)
"""The newest place at the last search for silent ids."""

TOMBSTONES = ArrayKey("erasure/tombstones", Rows.OTHER)
"""An int64 row for each erased id that the topics may still bring; see `erasure.tombstones`."""
ERASURES = ValueKey("erasure/count", int)
"""The number of the latest erasure whose offsets in the topics are known."""
HAS_NEW_TOMBSTONES = ValueKey("erasure/unreplayed", bool)
"""Present until a replay has left their events out of the open windows."""
TOPIC_ENDS = ArrayKey("erasure/ends", Rows.OTHER)
"""An int64 row holds the number of an erasure, a source partition's digest, and the offset at which
it ended."""
