"""The anomaly scores of the retained windows, and what later windows are compared with."""

import msgspec

from tensortide.config.anomalies import AnomaliesConfig
from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey, cell_columns
from tensortide.state.schema.forecast import series_keys


class Course(msgspec.Struct):
    """Where the scoring stands. Times are calendar positions."""

    first: int
    newest: int
    unsettled_since: int
    """The stream's start, or the last change of its total that was accepted."""
    windows: int = 0
    """How many totals the forecaster has been given."""
    unrest: float = 1.0
    """The recent squared misses of the total, over what the forecaster expected of them."""
    bias: float = 0.0
    """By what share the total has lately exceeded its forecast, as it does in steady growth."""
    was_doubtful: bool = False
    """The last total scored half of what flags one."""
    held_since: int | None = None
    """The first of the latest windows, if their totals have been kept from the forecaster."""
    accepted: int | None = None
    """The newest window at the last request to accept what goes on."""
    muted: int | None = None
    """The newest window at the last change of `mute`."""
    is_catching_up: bool = False
    """The forecaster has not yet followed the change that was accepted."""


class Outage(msgspec.Struct, frozen=True):
    start: int
    end: int
    score: float
    expected: float


ANOMALY_SETTINGS = ValueKey("anomalies/settings", AnomaliesConfig)
COURSE = ValueKey("anomalies/course", Course)
OUTAGE = ValueKey("anomalies/outage", Outage)
"""The empty windows since the newest, while they alert. The next new window removes it."""
LULL_PASSED = ValueKey("anomalies/lull_passed", bool)
"""So many empty windows have followed an alert that none can join it. Removed like the outage."""

SCORES = TableKey("anomalies/scores", Rows.OF_TIME)
"""float64, with the columns that `anomalies.layout` names."""
CAUSES = TableKey("anomalies/causes", Rows.OTHER, cell_columns)
"""float64. A row is a factor row for each mode but time (-1 for the modes that it does not name),
then the fields that `anomalies.layout` names. Rows keep their places when they are erased."""

ID_PROFILES = TableKey("anomalies/ids/{mode}", Rows.OF_MODE)
"""float32. The profile (see `anomalies.profiles`) of each id's amount, then that of its partners.
Zeros are an id never seen."""
WATCHED = ArrayKey("anomalies/ids/{mode}/watched", Rows.OTHER, lambda order, mode: {0: mode})
"""The heaviest ids, which are checked even when a window lacks them."""
CELL_KEYS = TableKey("anomalies/cells/keys", Rows.OTHER, cell_columns)
"""int32. A hash table of cells, so rows keep their places. A free one is all -1."""
CELL_PROFILES = TableKey("anomalies/cells/profiles", Rows.OTHER)
"""float32. Row i is the profile of the cell in row i of the keys, and zero if that is free."""
CELL_COUNT = ValueKey("anomalies/cells/count", int)
"""How many cells have been given a free row."""
CHECK_RECORDS = ArrayKey("anomalies/checks", Rows.OTHER)
"""For each check, sums over all of its ids or cells."""
CALIBRATIONS = ArrayKey("anomalies/calibrations", Rows.OTHER)
"""For each kind of check, how far a window's strongest id or cell usually strays."""

USUAL_TOTALS = series_keys("anomalies/usual")
"""Each window's total, and for ratings its mean value, without what was flagged."""
USUAL_VALUES, USUAL_SPAN, USUAL_WEIGHTS = USUAL_TOTALS
OBSERVED_TOTALS = series_keys("anomalies/observed")
"""The same as they came."""
OBSERVED_VALUES, OBSERVED_SPAN, OBSERVED_WEIGHTS = OBSERVED_TOTALS
