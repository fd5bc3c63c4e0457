"""What every model stores: its settings and its factors."""

from tensortide.core.settings import Settings
from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey, cell_columns

SETTINGS = ValueKey("settings", Settings)
FORMER_RANKS = ValueKey("former_ranks", list[int])
"""Those that a stream was resized from. A configuration may go on naming one."""
ORDER = ValueKey("order", int)
"""The number of modes, time included. Absent before the first batch."""
DECLARED_SHAPE = ValueKey("declared_shape", list[int])
"""The largest sizes of the tensors that were given whole. The factors may have fewer rows."""
BATCHES = ValueKey("batches", int)
"""How many batches have been learnt."""

FACTOR = TableKey("factor/{mode}", Rows.OF_MODE)
"""Stored rows, each followed by its generation. `state.factor.Factor` makes true rows of them."""
TRANSFORM = ArrayKey("factor/{mode}/transform", Rows.OTHER)
CARRIES = ArrayKey("factor/{mode}/carries", Rows.OTHER)
GENERATION = ValueKey("factor/{mode}/generation", int)
"""The generation of the rows that are written now."""
MEMBERS = ArrayKey("factor/{mode}/members", Rows.OTHER)
"""How many rows each generation has."""
HAS_ERASED = ValueKey("factor/{mode}/erased", bool)
"""Whether rows have been erased, so that one among the others may be a new id's."""
FALLBACK = ArrayKey("factor/{mode}/fallback", Rows.OTHER)
"""The true row of an id that has not been seen, if the solver keeps one."""

FIRST_TIME_ROW = ValueKey("first_time_row", int)
"""Where the time rows began, if not at 0. They begin later once some have retired."""
TIME_POSITIONS = TableKey("windows/positions", Rows.OF_TIME)
"""int64. A time row's place on the calendar in windows, empty ones included, and then the newest
place and the time row that has it, among the rows up to this one. Without it, a row's place is its
number."""
POSITION, NOW, NEWEST_ROW = range(3)

EXTREME = ValueKey("extremes/{end}", float)
"""The lowest (end 0) or highest (end 1) value so far, where only given cells count."""
EXTREME_CELLS = ArrayKey("extremes/{end}/cells", Rows.OTHER, cell_columns)
"""The first few cells that had that value, time aside."""
