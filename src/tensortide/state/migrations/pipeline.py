"""Steps for the parts in `schema.pipeline`."""

import time

import numpy as np

from tensortide.state.state import State

_NEVER, _FOREVER = -(2**63), 2**63 - 1


def list_waiting_events(state: State) -> None:
    """Between `replay` and `read` all had waited, but those of closed windows before `cut`."""
    if (old := state.meta.get("pipeline")) is None:
        return
    cursors, rows, now = [], [], int(time.time())
    for source, cursor in enumerate(old["cursors"]):
        replay, read = cursor["replay"], cursor["read"]
        cut = min(max(cursor["cut"], replay), read)
        rows.append([source, replay, cut - 1, old["closed"] + 1, _FOREVER, now, 0])
        rows.append([source, cut, read - 1, _NEVER, _FOREVER, now, 0])
        position: list = [read, None, []]
        cursors.append({"topic": "", "topic_id": "", "partition": source, "position": position})
    filled = [row for row in rows if row[1] <= row[2]]
    state.arrays["pipeline/waiting"] = np.array(filled, np.int64).reshape(-1, 7)
    state.meta["pipeline"] = {
        "commit": old["commit"],
        "cluster": old["cluster"],
        "cursors": cursors,
        "closing": {"highest": old["closed"]},
        "to_replay": old["waiting"],
    }
