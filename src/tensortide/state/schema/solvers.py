"""What DTD, incremental ALS, Poisson EM and completion store besides their factors."""

from msgspec import Struct, field

from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey

# The replay buffer, which every solver but DTD has.

REPLAY_ENTRIES = TableKey("replay/entries", Rows.OTHER, lambda order: {n: n for n in range(order)})
"""An int32 record for each entry, oldest first: its row in every mode, its batch's number, and the
bits of its value in one or two columns. An erased one has -1 for its ids and its value's bits."""
REPLAY_FIRST_STEP = ValueKey("replay/first_step", int)
"""A sliding buffer holds every entry from this time row on. Absent means 0."""

# The screening of outliers, which comes before every solver.


class ValueRange(Struct):
    largest: float = 0.0
    """The largest magnitude that has lately been learnt."""
    widening: float = 1.0
    """How many times wider than usual the gap below an outlier has to be."""
    values: int = 0
    """The nonzero values so far, counted up to 2."""
    peaks: list[float] = []
    """The highest of the batches' largest magnitudes, in ascending order."""


VALUE_RANGE = ValueKey("value_range", ValueRange)

# DTD, and incremental ALS, which builds on it.

GRAM = ArrayKey("factor/{mode}/gram", Rows.OTHER)
"""The factor's padded Gram matrix, rows that are no longer retained included."""
RETIRED_GRAM = ArrayKey("factor/{mode}/retired", Rows.OTHER)
"""The part of it that comes from rows that are no longer retained."""
GRAM_WRITES = ValueKey("factor/{mode}/writes", int)
"""How many rows have been written since the Gram was last computed afresh."""
AGED_GRAM = ArrayKey("gaussian/aged_gram", Rows.OTHER)
"""Under a half-life, the Gram of the time rows, each weighted by its age."""
AGED_UNDER = ValueKey("gaussian/half_life", float)
"""The half-life of those weights."""

# Poisson EM.

MASSES = ArrayKey("poisson/masses", Rows.OTHER)
"""Each component's total count in each mode, (order, rank)."""

# The component search.


class SearchSchedule(Struct, frozen=True):
    due: int = 0
    """The next batch to search after."""
    gap: float = 1.0
    size: float = 0.0
    """The usual sum of a batch's squared values."""
    fit: float = 0.0
    """The usual fit of a batch."""
    variance: float = 0.01
    drops: float = 0.0
    """A cumulative sum of the fit's shortfalls (CUSUM)."""
    cooldown_until: int = field(default=8, name="calm_until")
    """The first batch that may raise an alarm."""
    was_oversized: bool = False


SEARCH_SCHEDULE = ValueKey("schedule", SearchSchedule)

# Completion.


class PriorScalars(Struct):
    """The numbers of `HierarchicalPrior` and `ColdStartPrior`, which describe them."""

    noise: float
    least: float
    drift: float
    level: float
    baseline: float
    square: float
    refitted_entries: float = field(name="reviewed")
    time_effects: list[float] = []


class RefitCounters(Struct):
    wait: float
    """How many more entries make a refit due."""
    credit: int
    """How many entries an early refit may cover."""
    refitted_at: int = field(default=0, name="reviewed")
    """The newest position in time at the last refit."""
    newest: int = 0
    """The newest time row that the replay buffer has had."""
    epoch: int = 1
    """Rises whenever the replay buffer is emptied."""


ROW_POSTERIORS = TableKey("completion/{mode}", Rows.OF_MODE)
"""The epoch and the position in time of a row's last batch; then, each `rank` long, the roots,
the earlier centres and the earlier roots of `kernels.stored_posteriors`."""
VALUE_UNIT = ValueKey("completion/unit", float)
"""Values are counted in this unit. Only the time factor, which readers use, has theirs."""
REFIT_COUNTERS = ValueKey("completion/recent", RefitCounters)
PRIOR_SCALARS = ValueKey("completion", PriorScalars)
"""Absent before the first batch, as are the priors' arrays below."""
PRIOR_COLUMNS = ArrayKey("completion/columns", Rows.OTHER)
PRIOR_MEAN = ArrayKey("completion/mean", Rows.OTHER)
PRIOR_VARIANCE = ArrayKey("completion/variance", Rows.OTHER)
PRIOR_CORRELATION = ArrayKey("completion/correlation", Rows.OTHER)
NEW_ROW = ArrayKey("completion/newcomer", Rows.OTHER)
NEW_ROW_SUPPORT = ArrayKey("completion/support", Rows.OTHER)
