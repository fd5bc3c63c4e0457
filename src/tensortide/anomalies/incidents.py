"""Adjacent alerts with the same causes, as one."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import msgspec
import numpy as np

from tensortide.anomalies import layout
from tensortide.anomalies.layout import ALERT_SCORE, LULL, Kind
from tensortide.anomalies.likeness import Likeness, likeness
from tensortide.anomalies.reading import (
    Anomaly,
    CellCause,
    Filter,
    IdCause,
    matching,
    outage,
    read_places,
    still_open,
)
from tensortide.state import State
from tensortide.state.schema.anomalies import COURSE, LULL_PASSED, SCORES
from tensortide.state.schema.events import WINDOWS, calendar_of

_Cause = TypeVar("_Cause", IdCause, CellCause)


class Incident(msgspec.Struct, frozen=True):
    first_window: str
    last_window: str
    start: int
    end: int
    """Both in Unix microseconds, or in time steps. The end is that of the last alert so far."""
    open: bool
    """Whether the next alert could still join it."""
    alerts: int
    peak_window: str
    score: float
    kind: Kind
    observed: float
    expected: float
    """These four are those of the peak."""
    ids: list[IdCause]
    cells: list[CellCause]
    """Each as it was where it scored highest, strongest first."""
    provisional: bool = False
    """Whether its last alert is of a window that is still open."""


def find_incidents(
    state: State,
    k: int | None = None,
    wanted: Filter | None = None,
    only_open: bool = False,
    provisional: Sequence[Anomaly] = (),
) -> list[Incident]:
    """The `k` that ended last, latest first. One alert that passes the filter is enough."""
    if (table := SCORES.find(state)) is None:
        return []
    records, starts, calendar = table.data, WINDOWS.get(state).data[:, 0], calendar_of(state)
    places = np.flatnonzero(records[:, [layout.GAP_SCORE, layout.SCORE]].ravel() >= ALERT_SCORE)
    rows, is_window = np.divmod(places, 2)
    firsts = np.where(is_window, records[rows, layout.INCIDENT], records[rows, layout.GAP_START])
    order = np.lexsort((starts[rows], is_window, firsts))
    changes = np.flatnonzero((np.diff(firsts[order]) != 0) | (np.diff(is_window[order]) != 0))
    groups = np.split(places[order], changes + 1) if len(places) else []
    groups.sort(key=lambda group: (-starts[group[-1] // 2], -(group[-1] % 2)))

    course, passes = COURSE.get(state, None), matching(state, wanted or Filter())
    open_from = calendar.start_at(course.newest - LULL + 1) if course else np.inf
    if any(outage(state)) or LULL_PASSED.exists(state):
        open_from = np.inf
    found = [_joined(state, [anomaly], True) for anomaly in outage(state, wanted)]
    coming: dict[str | None, list[Anomaly]] = {}
    for alert in still_open(state, provisional):
        coming.setdefault(alert.incident, []).append(alert)
    for first_window, alerts in coming.items():
        has_passed = bool(still_open(state, alerts, wanted))
        for place, group in enumerate(groups[: 2 * LULL]):
            if group[-1] % 2 and read_places(state, group[-1:])[0].incident == first_window:
                has_passed |= bool(passes[groups.pop(place)].any())
                alerts = read_places(state, group) + alerts
                break
        if has_passed and len(found) != k:
            found.append(_joined(state, alerts, True))
    for group in groups:
        is_open = bool(group[-1] % 2 and starts[group[-1] // 2] >= open_from)
        if len(found) != k and passes[group].any() and is_open >= only_open:
            found.append(_joined(state, read_places(state, group), is_open))
    return found


def with_incidents(state: State, provisional: Iterable[Anomaly]) -> list[Anomaly]:
    """Oldest first, each with the incident that it would join, which an earlier one may begin."""
    alerts: list[Anomaly] = []
    for alert in sorted(provisional, key=lambda alert: alert.start):
        alerts.append(msgspec.structs.replace(alert, incident=_incident_of(state, alert, alerts)))
    return alerts


def _incident_of(state: State, alert: Anomaly, earlier: Sequence[Anomaly]) -> str:
    calendar, own = calendar_of(state), _likeness(alert)
    earliest = calendar.start_at(calendar.position(alert.start) - LULL)
    for incident in find_incidents(state, only_open=True, provisional=earlier):
        is_alike = own.matches(_likeness(incident))
        if is_alike and incident.end > earliest and incident.kind != "empty":
            return incident.first_window
    return alert.window


def _likeness(alert: Anomaly | Incident) -> Likeness:
    ids = ((cause.mode, cause.id, cause.observed - cause.expected) for cause in alert.ids)
    return likeness(alert.kind, alert.observed - alert.expected, ids)


def _joined(state: State, alerts: list[Anomaly], is_open: bool) -> Incident:
    peak, end = max(alerts, key=lambda alert: alert.score), alerts[-1].end
    calendar = calendar_of(state)
    ids = (cause for alert in alerts for cause in alert.ids)
    cells = (cause for alert in alerts for cause in alert.cells)
    return Incident(
        first_window=alerts[0].incident or alerts[0].window,
        last_window=calendar.label(calendar.start(end - 1)),
        start=alerts[0].start,
        end=end,
        open=is_open,
        alerts=len(alerts),
        peak_window=peak.window,
        score=peak.score,
        kind=peak.kind,
        observed=peak.observed,
        expected=peak.expected,
        ids=_strongest(ids, lambda c: (c.mode, c.id))[: max(len(a.ids) for a in alerts)],
        cells=_strongest(cells, lambda c: str(c.ids))[: max(len(a.cells) for a in alerts)],
        provisional=alerts[-1].provisional,
    )


def _strongest(causes: Iterable[_Cause], name: Callable[[_Cause], Hashable]) -> list[_Cause]:
    best: dict[Hashable, _Cause] = {}
    for cause in sorted(causes, key=lambda cause: -cause.score):
        best.setdefault(name(cause), cause)
    return list(best.values())
