"""Where the events behind a window's strongest cells came from."""

from collections.abc import Iterator

import numpy as np

from tensortide.anomalies import layout
from tensortide.ingest.events.indexer import Window
from tensortide.ingest.events.origins import NO_SOURCE
from tensortide.state import State
from tensortide.state.schema.anomalies import CAUSES, SCORES
from tensortide.state.schema.events import WINDOWS, mode_names


def strongest_events(
    state: State, window: Window, start: int
) -> Iterator[tuple[dict[str, str], float, int]]:
    """The ids and score of each cell named for the window at `start`, and the `Events.sources` of
    its first event. Only cells that have an event in `window`, the one just learnt, are given."""
    time_rows = window.entries.rows[-1]
    time_rows = time_rows[WINDOWS.get(state).read_or_zeros(time_rows)[:, 0] == start]
    if not len(time_rows) or window.sources_of is None:
        return
    first, count = SCORES.get(state).read(time_rows)[0, [layout.FIRST_CAUSE, layout.CAUSE_COUNT]]
    causes = CAUSES.get(state).read(np.arange(int(first), int(first + count)))
    causes = causes[(causes[:, : -layout.CAUSE_FIELDS] != layout.ANY).all(axis=1)]
    if not len(causes):
        return
    cells = causes[:, [*range(len(state.ids)), layout.CAUSE_TIME_ROW]].astype(np.int64)
    found = zip(
        cells.tolist(),
        causes[:, layout.CAUSE_SCORE].tolist(),
        window.sources_of(cells).tolist(),
        strict=True,
    )
    for cell, score, source in found:
        if source != NO_SOURCE:
            names = zip(mode_names(state), state.ids, cell, strict=False)
            yield {mode: ids[row] for mode, ids, row in names}, score, source
