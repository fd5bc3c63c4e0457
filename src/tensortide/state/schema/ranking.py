"""What a stream records in order to recommend.

Each two modes that `seen` in [events] names have these parts twice, once from either side.
"""

from functools import cache
from typing import NamedTuple

import msgspec

from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey


class Extent(msgspec.Struct):
    first: int
    """The earliest window that was learnt, as in `TIME_POSITIONS`."""
    newest: int
    value_sums: list[float]
    """The number of cells, and the sums of their values and squares, on the histories' scale."""


EXTENT = ValueKey("ranking", Extent)
"""Absent before the first window."""

SLOTS = TableKey("history/{mode}-{other}/slots", Rows.OF_MODE)
"""int64. Where each row's entries are; see `state.history`."""
ENTRIES = TableKey("history/{mode}-{other}/entries", Rows.OTHER, lambda _, mode, other: {0: other})
"""int32. What the rows have occurred with. Each further recorded mode has a column of bits, of
which bit i says that the two have occurred with its row i."""
FREE = ArrayKey("history/{mode}-{other}/free", Rows.OTHER)
"""For each size of room among the entries, the first that is not in use."""

VECTORS = TableKey("ranking/{mode}-{other}/vectors", Rows.OF_MODE)
"""float32. The factor of `mode` in the confidence-weighted model of the two modes."""
GRAM = ArrayKey("ranking/{mode}-{other}/gram", Rows.OTHER)
"""Of all the vectors."""
ACTIVITY = TableKey("ranking/{mode}-{other}/activity", Rows.OF_MODE)
"""int32. Each row's faded counts as float32, and the positions of its last and first windows."""
LATEST = TableKey("ranking/{mode}-{other}/latest", Rows.OTHER, lambda _, mode, other: {0: mode})
"""int32. The rows of a sample of the latest cells."""
NEWCOMERS = TableKey(
    "ranking/{mode}-{other}/newcomers", Rows.OTHER, lambda _, mode, other: {0: mode}
)
"""int32. A sample of the latest cells of new ids of `other`: each one's row, the position of its
window, and its weight as float32."""
CREDIT = ValueKey("ranking/{mode}-{other}/credit", int)
"""The work that has been saved up for learning the blends."""
BLEND = ArrayKey("ranking/{mode}-{other}/blend/{part}", Rows.OTHER)
"""Weights for ranking `mode` given `other`, followed by the rows of their precision."""
MEAN_DIRECTION = ArrayKey("ranking/{mode}-{other}/mean", Rows.OTHER)
"""The mean direction of the vectors in recent cells, followed by the number of those cells."""
CONTEXTS = TableKey("ranking/{ranked}-{other}/contexts/{mode}", Rows.OF_MODE)
"""float32. Likewise for the cells of each row of a third mode, less the mean direction."""


class SideKeys(NamedTuple):
    slots: TableKey
    entries: TableKey
    free: ArrayKey
    vectors: TableKey
    gram: ArrayKey
    activity: TableKey
    latest: TableKey
    credit: ValueKey[int]
    mean_direction: ArrayKey
    newcomers: TableKey


@cache
def side_keys(mode: int, other: int) -> SideKeys:
    keys = SLOTS, ENTRIES, FREE, VECTORS, GRAM, ACTIVITY, LATEST, CREDIT, MEAN_DIRECTION, NEWCOMERS
    return SideKeys._make(key.at(mode=mode, other=other) for key in keys)
