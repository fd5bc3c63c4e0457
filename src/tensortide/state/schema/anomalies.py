"""The anomaly scores of the retained windows, and what later windows are compared with."""

from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey, cell_columns

SCORES = TableKey("anomalies/scores", Rows.OF_TIME)
"""float64, with the columns that `anomalies.layout` names."""
CAUSES = TableKey("anomalies/causes", Rows.OTHER, cell_columns)
"""float64. A row is a factor row for each mode but time (-1 for the modes that it does not name),
then the observed and the expected amount."""
NEWEST_SCORED = ValueKey("anomalies/newest", int)
"""The start of the latest window that the scorer has recorded."""
FORECAST_ERRORS = ArrayKey("anomalies/errors", Rows.OTHER)
"""Recent errors by series (total, mean), cycle and forecast (plain, with drift)."""

ID_PROFILES = TableKey("anomalies/shares/{mode}", Rows.OF_MODE)
"""Each id's usual amounts and their variance."""
MODE_PROFILE = ArrayKey("anomalies/shares/{mode}", Rows.OTHER)
"""The same for all of a mode's ids together."""
WATCHED = ArrayKey("anomalies/shares/{mode}/watched", Rows.OTHER, lambda order, mode: {0: mode})
"""The heaviest ids, which are checked even when a window lacks them."""
