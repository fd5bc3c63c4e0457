"""Steps for the parts in `schema.anomalies`."""

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.state.state import State
from tensortide.state.table import Table

_UNSET = -1e300


def keep_scores_and_causes(state: State) -> None:
    """Past alerts form incidents by their kind, and a cause scores what its window did.

    The scorer gives its forecaster the past totals when it finds that it has none. What was usual
    for each id is learnt anew.
    """
    state.meta.pop("anomalies/newest", None)
    for parts in (state.arrays, state.tables):
        for name in [n for n in parts if n.startswith(("anomalies/shares/", "anomalies/errors"))]:
            del parts[name]
    if (table := state.tables.get("anomalies/scores")) is None:
        return
    old, causes, events = table.data, state.tables["anomalies/causes"], state.meta["events"]
    score, kind, gap_score, total = old[:, 0], old[:, 1], old[:, 8], old[:, 11]
    starts = state.tables["windows"].data[:, 0]

    alerts = np.flatnonzero(score >= 4)
    positions = Calendar(events["window"], events["timezone"]).positions(starts[alerts])
    joins = np.zeros(len(alerts), bool)
    joins[1:] = (np.diff(positions) <= 3) & (np.diff(kind[alerts]) == 0)
    new = np.full((len(old), 19), _UNSET)
    new[:, :10], new[:, 10], new[:, 11] = old[:, :10], 0, total
    new[alerts, 12] = starts[alerts[~joins]][np.cumsum(~joins) - 1]
    new[score >= 0, 13], new[gap_score >= 0, 14] = 0, 0
    new[:, 15] = new[:, 16] = total
    state.tables["anomalies/scores"] = Table.of(new, table.first)

    owners = np.repeat(np.arange(len(old)), old[:, 5].astype(np.int64))
    added = np.column_stack([score[owners], 2.0 * (kind[owners] >= 4), owners + table.first])
    state.tables["anomalies/causes"] = Table.of(np.hstack([causes.data, added]), causes.first)
