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
"""int32. Each row's slot, as `state.history` describes it, and then its activity: its faded counts
as float32, and the positions of its last and first windows. A commit writes both at once."""
LOG = TableKey("history/{mode}-{other}/log", Rows.OTHER)
"""int32. Runs of what the rows have occurred with, which name rows in no fixed column. An entry has
bits for each further recorded mode, of which bit i says that the two have occurred with its row i.
"""
USED = ValueKey("history/{mode}-{other}/used", int)
"""How many rows of the log are in use."""

VECTORS = TableKey("ranking/{mode}-{other}/vectors", Rows.OF_MODE)
"""float32. The factor of `mode` in the confidence-weighted model of the two modes."""
SOLVED = ValueKey("ranking/{mode}-{other}/solved", int)
"""The size of the log when the vectors were last brought up to date."""
GRAM = ArrayKey("ranking/{mode}-{other}/gram", Rows.OTHER)
"""Of all the vectors."""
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
    log: TableKey
    used: ValueKey[int]
    vectors: TableKey
    solved: ValueKey[int]
    gram: ArrayKey
    latest: TableKey
    credit: ValueKey[int]
    mean_direction: ArrayKey
    newcomers: TableKey


@cache
def side_keys(mode: int, other: int) -> SideKeys:
    keys = SLOTS, LOG, USED, VECTORS, SOLVED, GRAM, LATEST, CREDIT, MEAN_DIRECTION, NEWCOMERS
    return SideKeys._make(key.at(mode=mode, other=other) for key in keys)
