"""The report of the current snapshot, with a page for each incident and each id."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import jinja2

from tensortide.anomalies.layout import ALERT_SCORE
from tensortide.core.calendar import Calendar
from tensortide.query.snapshot import SnapshotView
from tensortide.report.page import make_environment, report_contents
from tensortide.state.schema.events import EVENTS
from tensortide.store.remote_reader import NotHeld
from tensortide_services.server.answering import SnapshotClient
from tensortide_services.server.faults import RequestError
from tensortide_services.server.limits import MAX_K
from tensortide_services.server.refresher import CurrentSnapshot

_INCIDENTS_LISTED = 12


def overview(title: str, _: Mapping[str, str], current: CurrentSnapshot) -> str:
    view = current.view.session()
    client = SnapshotClient(view)
    alerts = [(alert.start, alert.score) for alert in view.open_alerts]
    latest: dict[str, Any] = view.cached("report", dict)
    made_for, contents = latest.get("made", (None, {}))
    if made_for != alerts:
        contents = report_contents(view.state, client)
        latest["made"] = alerts, contents
    # A checkpoint changes the status and keeps the cache.
    contents = contents | {"status": client.status()}
    return _render("overview.html", title, current, view, **contents)


def incident(title: str, query: Mapping[str, str], current: CurrentSnapshot) -> str:
    view = current.view.session()
    for found in SnapshotClient(view).incidents(MAX_K):
        if str(found.start) == query.get("start"):
            return _render("incident.html", title, current, view, incident=found)
    raise RequestError(HTTPStatus.NOT_FOUND, "the model holds no incident that began then", "start")


def one_id(title: str, query: Mapping[str, str], current: CurrentSnapshot) -> str:
    view, mode, id = current.view.session(), query.get("mode", ""), query.get("id", "")
    client, number = SnapshotClient(view), view.id_mode(mode)
    client.rows(mode, id)
    rankings = []
    # A glance at one id is no reason to load all the users.
    with nullcontext() if "neighbours" in query else suppress(NotHeld):
        view.require_ranked(number)
        rankings.append(("Neighbours", mode, client.similar(mode, id)))
    later = "" if rankings else _id_address(mode, id) + "&neighbours"
    for other, name in enumerate(view.names[:-1]):
        with suppress(NotHeld):
            if other != number:
                view.require_ranked(other)
                rankings.append(("Likely next", name, client.top(name, {mode: id})))
    incidents = client.incidents(_INCIDENTS_LISTED, ids={mode: id})
    contents = {"rankings": rankings, "incidents": incidents, "neighbours_address": later}
    return _render("id.html", title, current, view, picked={"mode": mode, "id": id}, **contents)


def refusal(title: str, error: str) -> str:
    return environment().get_template("refusal.html").render(title=title, error=error)


@lru_cache(4)
def environment(window: str = "1", timezone: str = "UTC") -> jinja2.Environment:
    """With the report's templates and ours. It keeps them compiled."""
    found = make_environment(Calendar(window, timezone), _id_address)
    assert found.loader is not None
    found.loader = jinja2.ChoiceLoader([jinja2.PackageLoader(__package__), found.loader])
    return found


def _render(
    template: str, title: str, current: CurrentSnapshot, view: SnapshotView, /, **contents: Any
) -> str:
    shared = {"title": title, "current": current, "view": view, "alert_score": ALERT_SCORE}
    events = EVENTS.get(view.state, None)
    found = environment(events.window, events.timezone) if events else environment()
    return found.get_template(template).render(shared | contents)


def _id_address(mode: str, id: str) -> str:
    return f"id?{urlencode({'mode': mode, 'id': id})}"
