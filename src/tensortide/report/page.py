"""Writing the report. The template escapes all text, and the page runs no script."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

import jinja2
import numpy as np

from tensortide.anomalies import layout, reading
from tensortide.client import Client
from tensortide.core.calendar import DAY, SECOND, Calendar
from tensortide.core.whole_file import replacing
from tensortide.query import view
from tensortide.report.cards import IDS_NEEDED, make_cards
from tensortide.report.charts import TimeAxis
from tensortide.state import State
from tensortide.state.schema.anomalies import SCORES
from tensortide.state.schema.events import EVENTS, WINDOWS, calendar_of

PARTS = (*view.PARTS, *reading.PARTS)
"""All that a report reads of a stored model."""

_ANOMALIES = 10
_LEAST_SCORE = 2.0
_POINTS = 750
# Browsers drop or hide control characters, so their escapes stand in for them.
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}


def write_report(state: State, path: str | PathLike[str], title: str) -> None:
    page = render_report(state, title)
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def render_report(state: State, title: str) -> str:
    template = make_environment(calendar_of(state)).get_template("page.html")
    return template.render(report_contents(state, Client.from_state(state)), title=title)


def make_environment(
    calendar: Calendar | None, id_address: Callable[[str, str], str] | None = None
) -> jinja2.Environment:
    """With `id_address`, each id links to the address that it gives for a mode and an id."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tensortide.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "number": _number,
        "visible": _visible,
        "when": partial(_when, calendar or Calendar("1")),
    }
    environment.globals["id_address"] = id_address
    return environment


def report_contents(state: State, client: Client) -> dict[str, Any]:
    calendar = calendar_of(state)
    status, found = client.status(), client.components(IDS_NEEDED)
    return {
        "status": status,
        "events": EVENTS.get(state, None),
        "calendar": calendar,
        "span": found.starts[[0, -1]].tolist(),
        "cards": make_cards(found, calendar, status.settings["missing"] == "zero"),
        "course": _course(state, calendar) if SCORES.find(state) else None,
        "anomalies": _peaks(client),
        "incidents": client.incidents(_ANOMALIES),
        "least_score": _LEAST_SCORE,
        "alert_score": layout.ALERT_SCORE,
    }


def _peaks(client: Client) -> list[reading.Anomaly]:
    """The highest scores, but only one of each incident, or a flood would fill the list."""
    peaks: dict[str, reading.Anomaly] = {}
    for anomaly in client.anomalies(_POINTS, _LEAST_SCORE):
        peaks.setdefault(anomaly.incident or anomaly.window, anomaly)
    return list(peaks.values())[:_ANOMALIES]


def _course(state: State, calendar: Calendar) -> dict[str, Any]:
    """The stream's totals and fit over time."""
    starts = WINDOWS.get(state).data[:, 0]
    order = starts.argsort()
    records, axis = (
        SCORES.get(state).data[order],
        TimeAxis(calendar, starts[order], _POINTS),
    )
    return {
        "axis": axis,
        "totals": axis.means(records[:, layout.TOTAL], empty_is_zero=True),
        # A fit has no lower bound, and one far below 0 would flatten the curve.
        "fit": axis.means(np.maximum(records[:, layout.FIT], 0), empty_is_zero=False),
        "median_fit": float(np.median(records[:, layout.FIT])),
    }


def _when(calendar: Calendar, start: int) -> str:
    if calendar.counts_steps or calendar.months:
        return calendar.label(start)
    moment = calendar.local(start)
    day = f"{moment:%a} {moment.date()}"
    if calendar.length % DAY == 0:
        return day
    precision = "auto" if calendar.length % (60 * SECOND) else "minutes"
    return f"{day} {moment.time().isoformat(precision)}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def _visible(text: str) -> str:
    return text.translate(_ESCAPES)
