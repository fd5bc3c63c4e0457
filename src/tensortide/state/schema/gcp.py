"""What OnlineGCP stores besides its factors."""

from msgspec import Struct

from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey

KNOWN_ROWS = TableKey("gcp/known/{mode}", Rows.OTHER, lambda order, mode: {0: mode})
"""The numbers of a mode's rows that have been written, from which untouched ones are sampled."""
MOMENTS = TableKey("gcp/moments/{mode}", Rows.OF_MODE)
"""Each row's two ADAM moments, as `kernels.adam` keeps them."""
TIME_RECORDS = TableKey("gcp/times", Rows.OF_TIME)
"""Each time step's local loss, and the curvature of its loss."""
LOCAL_LOSS, CURVATURE = range(2)

RESERVOIR = ArrayKey("gcp/reservoir", Rows.OTHER, lambda order: {0: order - 1})
"""A sample of past time steps, retained or not: the step, its curvature, its position in time,
and then its row."""
STEPS = ValueKey("gcp/steps", int)
"""How many time steps have been offered to the reservoir."""


class AgedSteps(Struct):
    half_life: float
    weight: float


AGED_STEPS = ValueKey("gcp/aged_steps", AgedSteps)
"""Their total weight under a half-life."""

FACTOR_RATE = ValueKey("gcp/rate", float)
"""ADAM's rate for the rows of known ids, unless the settings fix it."""
LEVEL = ValueKey("gcp/level", float)
"""About the norm of the best constant model of the newest time step."""
LARGEST_VALUE = ValueKey("gcp/largest", float)
"""The largest value that has been learnt."""
NEXT_REFIT = ValueKey[int | None]("gcp/next_review", int | None)  # type: ignore[arg-type]
"""The number of time steps at which the newest are fitted again. None if they never are."""
