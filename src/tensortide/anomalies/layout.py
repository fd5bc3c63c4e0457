"""The columns of the scores table and of the causes table, and the marks in them."""

from typing import Literal, get_args

(
    SCORE,
    KIND,  # An index into KINDS.
    OBSERVED,
    EXPECTED,
    FIRST_CAUSE,
    CAUSE_COUNT,
    FIT,
    # The run of empty windows that this one ended, if any.
    GAP_START,
    GAP_SCORE,
    GAP_EXPECTED,
    GAP_OBSERVED,  # What has come late for it.
    TOTAL,  # With late events and muted ids.
    INCIDENT,  # The start of the first alert of its incident.
    # How many batches the model had learnt when the window, and the gap, were last scored.
    BATCH,
    GAP_BATCH,
    # For scoring it again: its unmuted total when it closed, so far, and as it was forecast.
    ON_TIME,
    ARRIVED,
    FORECAST,
    SPREAD,
) = range(COLUMNS := 19)

# After a cause's ids.
(
    CAUSE_OBSERVED,
    CAUSE_EXPECTED,
    CAUSE_SCORE,
    CAUSE_MEASURE,  # An index into MEASURES.
    CAUSE_TIME_ROW,
) = range(-(CAUSE_FIELDS := 5), 0)

UNSET = -1e300
"""In place of NaN, so that a sound state is finite throughout."""
ANY = -1

Kind = Literal["surge", "drop", "empty", "mix", "high", "low", "values"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Measure = Literal["amount", "partners", "value"]
MEASURES: tuple[Measure, ...] = get_args(Measure)

ALERT_SCORE = 4.0
"""Plain noise reaches this score at most once in 10,000 windows."""
FLAG_SCORE = 3.0
"""What scores this much is kept out of the baselines."""
LULL = 3
"""Flagged windows this far apart, or nearer, are one run."""
