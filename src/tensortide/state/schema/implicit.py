"""What solver "implicit" stores besides its factors. `state.history` describes the histories."""

from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey


def _partner_columns(order: int, mode: int) -> dict[int, int]:
    return dict(enumerate(other for other in range(order - 1) if other != mode))


SLOTS = TableKey("implicit/{mode}/slots", Rows.OF_MODE)
ENTRIES = TableKey("implicit/{mode}/entries", Rows.OTHER, _partner_columns)
FREE = ArrayKey("implicit/{mode}/free", Rows.OTHER)
GRAM = ArrayKey("implicit/{mode}/gram", Rows.OTHER)
"""Of all the mode's rows, padded."""
CELLS = ValueKey("implicit/cells", int)
"""How many entries have been learnt."""
