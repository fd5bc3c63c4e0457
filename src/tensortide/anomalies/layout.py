"""The columns of the scores table, and the marks in it and in the causes table."""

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
    # What later windows are compared with. ANSCOMBE is the total after `surprise.anscombe`.
    POSITION,
    TOTAL,
    ANSCOMBE,
    EXPECTED_ANSCOMBE,
    MEAN,
    # What each check measured.
    TOTAL_CHECK,
    MEAN_CHECK,
    SHARES_CHECK,
    OFFSETS_CHECK,
    CELLS_CHECK,
) = range(COLUMNS := 20)

UNSET = -1e300
"""In place of NaN, so that a sound state is finite throughout."""
ANY = -1

Kind = Literal["surge", "drop", "empty", "mix", "high", "low", "values"]
KINDS: tuple[Kind, ...] = get_args(Kind)

ALERT_SCORE = 4.0
"""Plain noise reaches this score about once in 10,000 windows."""
