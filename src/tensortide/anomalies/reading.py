"""Scores and their causes, by the user's own ids."""

import msgspec
import numpy as np

from tensortide.anomalies import layout
from tensortide.anomalies.layout import Kind
from tensortide.core.calendar import Calendar
from tensortide.state import State
from tensortide.state.schema.anomalies import CAUSES, SCORES
from tensortide.state.schema.events import WINDOWS, calendar_of, mode_names

PARTS = (WINDOWS.part, SCORES.part, CAUSES.part)
"""All that is read here, besides the ids and the small values."""


class IdCause(msgspec.Struct, frozen=True):
    """An id that stood out in an anomaly."""

    mode: str
    """The name of the id's mode."""
    id: str
    """The id, as in the events."""
    observed: float
    """What the id had in the window."""
    expected: float
    """What it usually has."""


class CellCause(msgspec.Struct, frozen=True):
    """A cell that stood out in an anomaly."""

    ids: dict[str, str]
    """The cell's id in each mode but time."""
    observed: float
    """Its value, which is 0 for a cell that is missing."""
    expected: float
    """Its usual value."""


class Anomaly(msgspec.Struct, frozen=True):
    """A scored window, or a run of empty ones. Causes come strongest first."""

    window: str
    """The window's name, in the stream's time zone."""
    start: int
    """Its start, in Unix microseconds or in time steps."""
    end: int
    """Its end, in the same unit."""
    score: float
    """How unusual it is; see [the score](anomalies.md#the-score)."""
    kind: Kind
    """In what way it is unusual, such as a surge or a drop."""
    observed: float
    """The window's total; for the kinds high, low and values, its mean value."""
    expected: float
    """The usual total, or the usual mean."""
    ids: list[IdCause]
    """The ids that stood out."""
    cells: list[CellCause]
    """The cells that stood out."""


def top_anomalies(state: State, k: int = 10, min_score: float = 0.0) -> list[Anomaly]:
    """The `k` highest scores among the retained windows, highest first."""
    table = SCORES.find(state)
    if table is None:
        return []
    scores = table.data[:, [layout.GAP_SCORE, layout.SCORE]].ravel()
    places = np.flatnonzero(scores >= min_score)
    return _read(state, places[np.argsort(-scores[places], kind="stable")[:k]])


def anomalies_since(state: State, time_row: int) -> list[Anomaly]:
    """Every score from that time row on, in the order of time."""
    table = SCORES.find(state)
    if table is None:
        return []
    skipped = max(time_row - table.first, 0)
    scores = table.data[skipped:, [layout.GAP_SCORE, layout.SCORE]].ravel()
    return _read(state, np.flatnonzero(scores >= 0) + 2 * skipped)


def _read(state: State, places: np.ndarray) -> list[Anomaly]:
    """Each held row has two places: the gap before its window, then the window."""
    calendar, table = calendar_of(state), SCORES.get(state)
    starts = WINDOWS.get(state).read(places // 2 + table.first)[:, 0].tolist()
    modes = mode_names(state)
    return [
        _window(state, modes, calendar, record, start)
        if place % 2
        else _gap(calendar, record, start)
        for place, record, start in zip(
            places.tolist(), table.data[places // 2].tolist(), starts, strict=True
        )
    ]


def _gap(calendar: Calendar, record: list[float], end: int) -> Anomaly:
    start = int(record[layout.GAP_START])
    score, expected = record[layout.GAP_SCORE], record[layout.GAP_EXPECTED]
    return Anomaly(calendar.label(start), start, end, score, "empty", 0.0, expected, [], [])


def _window(
    state: State, modes: list[str], calendar: Calendar, record: list[float], start: int
) -> Anomaly:
    rows = int(record[layout.FIRST_CAUSE]) + np.arange(int(record[layout.CAUSE_COUNT]))
    ids, cells = [], []
    for *cell, observed, expected in CAUSES.get(state).read(rows).tolist():
        named = {
            modes[n]: state.ids[n][int(row)] for n, row in enumerate(cell) if row != layout.ANY
        }
        if len(named) == 1:
            ids.append(IdCause(*named.popitem(), observed, expected))
        else:
            cells.append(CellCause(named, observed, expected))
    return Anomaly(
        window=calendar.label(start),
        start=start,
        end=calendar.end(start),
        score=record[layout.SCORE],
        kind=layout.KINDS[int(record[layout.KIND])],
        observed=record[layout.OBSERVED],
        expected=record[layout.EXPECTED],
        ids=ids,
        cells=cells,
    )
