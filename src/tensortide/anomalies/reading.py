"""Scores and their causes, by the user's own ids."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from tensortide.anomalies import layout
from tensortide.anomalies.layout import ALERT_SCORE, CAUSE_FIELDS, Kind, Measure
from tensortide.core.calendar import Calendar
from tensortide.state import State
from tensortide.state.schema.anomalies import CAUSES, OUTAGE, SCORES
from tensortide.state.schema.events import WINDOWS, calendar_of, mode_names

PARTS = (WINDOWS.part, SCORES.part, CAUSES.part)
"""All that is read here, besides the ids and the small values."""


class IdCause(msgspec.Struct, frozen=True):
    mode: str
    id: str
    observed: float
    expected: float
    score: float
    measure: Measure
    """What was observed: the id's amount, its number of partners, or its mean value."""


class CellCause(msgspec.Struct, frozen=True):
    ids: dict[str, str]
    observed: float
    expected: float
    score: float


class Anomaly(msgspec.Struct, frozen=True):
    """A scored window, or a run of empty ones. Causes come strongest first."""

    window: str
    start: int
    end: int
    """Both in Unix microseconds, or in time steps."""
    score: float
    kind: Kind
    observed: float
    expected: float
    """The window's total; for the kinds high, low and values, its mean value."""
    ids: list[IdCause]
    cells: list[CellCause]
    incident: str | None = None
    """For an alert, the first window of its incident."""
    provisional: bool = False
    """Whether the window is still open, so that its final score will replace this one."""


class Filter(NamedTuple):
    """What overlaps the times from `since` to before `until`, and names one of each mode's rows."""

    since: float = -np.inf
    until: float = np.inf
    rows: Mapping[int, Sequence[int]] = {}
    ids: Mapping[str, Sequence[str]] = {}
    """The same by name, for open windows, whose ids may have no row."""


def top_anomalies(
    state: State,
    k: int = 10,
    min_score: float = 0.0,
    wanted: Filter | None = None,
    provisional: Sequence[Anomaly] = (),
) -> list[Anomaly]:
    """The `k` highest scores among the retained windows, highest first."""
    if (table := SCORES.find(state)) is None:
        return []
    scores = table.data[:, [layout.GAP_SCORE, layout.SCORE]].ravel()
    places = np.flatnonzero((scores >= max(min_score, 0)) & matching(state, wanted or Filter()))
    found = read_places(state, places[np.argsort(-scores[places], kind="stable")[:k]])
    found += [a for a in outage(state, wanted or Filter()) if a.score >= min_score]
    found += [a for a in still_open(state, provisional, wanted) if a.score >= min_score]
    return sorted(found, key=lambda anomaly: -anomaly.score)[:k]


def anomalies_since(state: State, batches: int) -> list[Anomaly]:
    """What has been scored, or scored again, since the model had learnt so many batches."""
    if (table := SCORES.find(state)) is None:
        return []
    places = [
        2 * np.flatnonzero(table.data[:, column] > batches) + is_window
        for is_window, column in enumerate((layout.GAP_BATCH, layout.BATCH))
    ]
    return read_places(state, np.sort(np.concatenate(places)))


def outage(state: State, wanted: Filter | None = None) -> Iterator[Anomaly]:
    """The outage that goes on, if there is one."""
    found, (since, until, rows, _) = OUTAGE.get(state, None), wanted or Filter()
    if found and not rows and found.end > since and found.start < until:
        yield _gap(calendar_of(state), found.start, found.end, found.score, 0.0, found.expected)


def still_open(
    state: State, alerts: Sequence[Anomaly], wanted: Filter | None = None
) -> list[Anomaly]:
    """The provisional alerts that pass the filter, and whose windows the state has not learnt."""
    since, until, _, ids = wanted or Filter()

    def is_named(alert: Anomaly, mode: str) -> bool:
        named = [cause.id for cause in alert.ids if cause.mode == mode]
        return not {*named, *(cell.ids.get(mode) for cell in alert.cells)}.isdisjoint(ids[mode])

    return [
        alert
        for alert in alerts
        if alert.end > since
        and alert.start < until
        and all(is_named(alert, mode) for mode in ids)
        and alert.start not in WINDOWS.get(state).data
    ]


def matching(state: State, wanted: Filter) -> np.ndarray:
    """A mask of places. Each held row has two: the gap before its window, then the window."""
    records, starts = SCORES.get(state).data, WINDOWS.get(state).data[:, 0]
    since = calendar_of(state).start(int(wanted.since)) if wanted.since > -np.inf else -np.inf
    gaps = (starts > wanted.since) & (records[:, layout.GAP_START] < wanted.until)
    windows, causes = (starts >= since) & (starts < wanted.until), CAUSES.get(state)
    for mode, rows in wanted.rows.items():
        named = np.flatnonzero(np.isin(causes.data[:, mode], rows)) + causes.first
        firsts = records[:, layout.FIRST_CAUSE]
        stops = firsts + records[:, layout.CAUSE_COUNT]
        windows &= named.searchsorted(stops) > named.searchsorted(firsts)
    return np.column_stack([gaps & (not wanted.rows), windows]).ravel()


def read_places(state: State, places: np.ndarray) -> list[Anomaly]:
    calendar, table = calendar_of(state), SCORES.get(state)
    starts = WINDOWS.get(state).read(places // 2 + table.first)[:, 0].tolist()
    modes = mode_names(state)
    return [
        _window(state, modes, calendar, record, start)
        if place % 2
        else _gap(
            calendar,
            int(record[layout.GAP_START]),
            start,
            record[layout.GAP_SCORE],
            record[layout.GAP_OBSERVED],
            record[layout.GAP_EXPECTED],
        )
        for place, record, start in zip(
            places.tolist(), table.data[places // 2].tolist(), starts, strict=True
        )
    ]


def _gap(
    calendar: Calendar, start: int, end: int, score: float, observed: float, expected: float
) -> Anomaly:
    label = calendar.label(start)
    incident = label if score >= ALERT_SCORE else None
    return Anomaly(label, start, end, score, "empty", observed, expected, [], [], incident)


def _window(
    state: State, modes: list[str], calendar: Calendar, record: list[float], start: int
) -> Anomaly:
    rows = int(record[layout.FIRST_CAUSE]) + np.arange(int(record[layout.CAUSE_COUNT]))
    ids, cells = read_causes(
        CAUSES.get(state).read(rows).tolist(), modes, lambda mode, row: state.ids[mode][row]
    )
    incident = record[layout.INCIDENT]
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
        incident=None if incident == layout.UNSET else calendar.label(int(incident)),
    )


def read_causes(
    causes: list[list[float]], modes: list[str], id_of: Callable[[int, int], str]
) -> tuple[list[IdCause], list[CellCause]]:
    """From rows of the causes table. `id_of` takes a mode and a row."""
    ids, cells = [], []
    for cause in causes:
        named = {
            modes[n]: id_of(n, int(row))
            for n, row in enumerate(cause[:-CAUSE_FIELDS])
            if row != layout.ANY
        }
        observed, expected, score, measure, _ = cause[-CAUSE_FIELDS:]
        if len(named) == 1:
            mode, name = named.popitem()
            ids.append(
                IdCause(mode, name, observed, expected, score, layout.MEASURES[int(measure)])
            )
        elif named:
            cells.append(CellCause(named, observed, expected, score))
    return ids, cells
