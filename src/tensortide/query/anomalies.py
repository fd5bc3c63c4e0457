"""The questions about anomalies, from the user's times, ids and frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensortide.anomalies.reading import Filter
from tensortide.core.id_spelling import respell
from tensortide.errors import InputError
from tensortide.query.modes import as_ids
from tensortide.query.timeline import Timeline
from tensortide.query.view import View
from tensortide.state.schema.events import EVENTS
from tensortide.state.schema.model import FACTOR, SETTINGS

SCORING_PARTS = ("table:anomalies/", "array:anomalies/", FACTOR.part)


def as_filter(view: View, since: Any, until: Any, ids: Mapping[Any, Any] | None) -> Filter:
    """From the window that holds `since` to the one that holds `until`, both included."""
    first, stop, rows = -np.inf, np.inf, {}
    if since is not None:
        first = Timeline.of(view).read([since]).item()
    if until is not None:
        timeline = Timeline.of(view)
        stop = timeline.calendar.end(timeline.read([until]).item())
    if first >= stop:
        raise InputError(f"since ({since}) is after until ({until})")
    spelled = {}
    for mode, names in (ids or {}).items():
        found = view.find(number := view.id_mode(mode), listed := as_ids(names))
        spelled[view.names[number]] = list(map(respell, listed))
        rows[number] = found[found >= 0].tolist()
    return Filter(first, stop, rows, spelled)


def score_frame(view: View, frame: Any) -> np.ndarray:
    # These load numba and polars, which the other questions do without.
    import msgspec

    from tensortide.anomalies.event_scores import EventScorer
    from tensortide.config.root import Config
    from tensortide.ingest.frames import read_frame

    if not EVENTS.exists(view.state):
        raise InputError("this model was made from indices, so it has no events to compare with")
    config = Config("scores", EVENTS.get(view.state), msgspec.to_builtins(SETTINGS.get(view.state)))
    found = read_frame(config, frame)
    scorer = view.cached("event scorer", lambda: EventScorer(view.state))
    return scorer.score(found.events, view.find, found.rows)
