"""Steps for the time rows of a stream of events."""

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.state.state import State
from tensortide.state.table import Table

# So many windows are strays if they lie this far ahead, and this many times any earlier pause.
_MOST_STRAYS, _FAR, _PAUSES = 3, 100, 8


def record_positions(state: State) -> None:
    """Format 1 took a time row's number for its place in time.

    The newest window keeps the last row's number as its position, so that what was stamped with
    a row's number is about as old as it was.
    """
    windows = state.tables.get("windows")
    if windows is None or not len(windows.data):
        return
    events, counts = state.meta["events"], state.meta["counts"]
    positions = Calendar(events["window"], events["timezone"]).positions(windows.data[:, 0])
    is_stray = positions > _newest_believed(positions)
    # As in a running stream, a stray is placed where the clock stood when it came.
    positions[is_stray] = positions[~is_stray][0] - 1
    positions[is_stray] = np.maximum.accumulate(positions)[is_stray]
    origin = int(positions.max()) - (windows.size - 1)
    now = np.maximum.accumulate(positions)
    rows = np.arange(windows.first, windows.size)
    newest_rows = np.maximum.accumulate(np.where((positions == now) & ~is_stray, rows, rows[0]))
    records = np.column_stack([positions - origin, now - origin, newest_rows])
    state.tables["windows/positions"] = Table.of(records, windows.first)
    usual = counts["events"] / counts["windows"]
    earliest = int(positions.min()) - origin
    state.meta["windows/clock"] = {"origin": origin, "usual_events": usual, "earliest": earliest}


def _newest_believed(positions: np.ndarray) -> int:
    ordered = np.unique(positions)
    pauses = np.diff(ordered)
    for last in range(max(len(pauses) - _MOST_STRAYS, 1), len(pauses)):
        if pauses[last] > max(_FAR, _PAUSES * pauses[:last].max()):
            return int(ordered[last])
    return int(ordered[-1])


def date_gcp_history(state: State) -> None:
    """A sampled time row has its position after its number and its curvature."""
    if (kept := state.arrays.get("gcp/reservoir")) is None:
        return
    positions = kept[:, 0].copy()
    if (table := state.tables.get("windows/positions")) is not None:
        rows = kept[:, 0].astype(np.int64) - table.first
        positions[:] = table.data[np.clip(rows, 0, len(table.data) - 1), 0] + np.minimum(rows, 0)
    state.arrays["gcp/reservoir"] = np.insert(kept, 2, positions, axis=1)
