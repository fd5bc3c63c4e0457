"""What solver "implicit" stores besides its factors. `state.history` describes the histories."""

from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey

SLOTS = TableKey("implicit/{mode}/slots", Rows.OF_MODE)
LOG = TableKey("implicit/{mode}/log", Rows.OTHER)
"""Its runs name rows of every mode but time, though in no fixed column."""
USED = ValueKey("implicit/{mode}/used", int)
"""How many rows of the log are in use."""
GRAM = ArrayKey("implicit/{mode}/gram", Rows.OTHER)
"""Of all the mode's rows, padded."""
CELLS = ValueKey("implicit/cells", int)
"""How many entries have been learnt."""
