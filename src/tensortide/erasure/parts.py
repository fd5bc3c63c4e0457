"""Removing some rows of a mode from every part of a state, as the schema declares the parts.

A table with a row for each id needs nothing here. A part with id columns needs a line in ERASERS.
"""

from collections.abc import Callable, Container
from typing import Any

import numpy as np
from msgspec.structs import replace

from tensortide.anomalies.layout import ANY, CAUSE_TIME_ROW
from tensortide.core.id_spelling import respell
from tensortide.ranking.erasing import erase_from_histories
from tensortide.state import State
from tensortide.state.keys import ArrayKey, TableKey
from tensortide.state.mode_parts import (
    blank_entries,
    clear_rows,
    parts_naming,
    records_naming,
    tables_of,
)
from tensortide.state.schema import (
    anomalies,
    coverage,
    erasure,
    events,
    forecast,
    gcp,
    model,
    ranking,
    solvers,
)

Eraser = Callable[[State, Any, int, np.ndarray], object]
"""Takes a part's key, a mode that it names, and the rows."""


def erase_from_parts(state: State, mode: int, rows: np.ndarray) -> None:
    """What `StreamingCP.erase` leaves. The rows ascend."""
    erase_from_histories(state, mode, rows)
    for key in parts_naming(state, mode):
        if eraser := ERASERS[key.pattern]:
            eraser(state, key, mode, rows)
    for key in tables_of(state, mode):
        clear_rows(state, key, rows)


def erase_mutes(state: State, mode: str, ids: Container[str]) -> bool:
    """The stored list of muted ids is the one other place that holds their text. Returns whether
    it had any."""
    settings = anomalies.ANOMALY_SETTINGS.get(state)
    muted = settings.mute.get(mode, [])
    kept = [name for name in muted if respell(str(name)) not in ids]
    if kept != muted:
        anomalies.ANOMALY_SETTINGS.set(state, replace(settings, mute=settings.mute | {mode: kept}))
    return kept != muted


def _drop_records(state: State, key: ArrayKey, mode: int, rows: np.ndarray) -> None:
    if len(places := records_naming(state, key, mode, rows)):
        key.set(state, np.delete(key.get(state), places, axis=0))


def _blank_records(state: State, key: TableKey, mode: int, rows: np.ndarray) -> np.ndarray:
    table = key.get(state)
    places = records_naming(state, key, mode, rows) + table.first
    table.write(places, np.array(ANY))
    return places


def _blank_causes(state: State, key: TableKey, mode: int, rows: np.ndarray) -> None:
    """Their time rows stay, as they retire by those."""
    table = key.get(state)
    places = records_naming(state, key, mode, rows)
    table.mark(places + table.first)
    table.data[places, :CAUSE_TIME_ROW] = ANY


def _free_cells(state: State, key: TableKey, mode: int, rows: np.ndarray) -> None:
    places = _blank_records(state, key, mode, rows)
    clear_rows(state, anomalies.CELL_PROFILES, places)
    anomalies.CELL_COUNT.set(state, anomalies.CELL_COUNT.get(state) - len(places))


_ERASERS: dict[TableKey | ArrayKey, Eraser | None] = {
    anomalies.CAUSES: _blank_causes,
    anomalies.CELL_KEYS: _free_cells,
    anomalies.WATCHED: _drop_records,
    coverage.NEWEST_EVENTS: _drop_records,
    events.READINGS: blank_entries,
    ranking.LATEST: _blank_records,
    ranking.NEWCOMERS: _blank_records,
    # Erased by the model, whose sums depend on them.
    solvers.REPLAY_ENTRIES: None,
    gcp.KNOWN_ROWS: None,
    forecast.TRACKED: None,
    model.EXTREME_CELLS: None,
    # Names time rows only.
    gcp.RESERVOIR: None,
    # Lists the erased rows.
    erasure.FREED: None,
}
ERASERS = {key.pattern: eraser for key, eraser in _ERASERS.items()}
