"""Which open windows deserve an alert already, by the latest of their events in the log."""

import numpy as np
import polars as pl

from tensortide.anomalies.incidents import with_incidents
from tensortide.anomalies.open_scores import OpenWindowScorer
from tensortide.anomalies.reading import Anomaly, still_open
from tensortide.ingest.events.ids import encode_ids
from tensortide.ingest.events.indexer import Indexer
from tensortide.query.open_events import OpenEvents, Segment
from tensortide.sharding.texts import Texts, join_texts
from tensortide.state import State
from tensortide.state.id_rows import rows_for_new
from tensortide.state.schema.anomalies import COURSE
from tensortide.state.schema.model import SETTINGS

MOST_SCORED = 2**17
"""So many of the latest events are scored, of all open windows together."""
_MOST_WINDOWS = 3


class OpenAlerts:
    """A window keeps its strongest alert until it is learnt."""

    def __init__(self, state: State) -> None:
        self._state, self._scorer = state, OpenWindowScorer(state)
        self._settings = SETTINGS.get(state)
        self._alerts: dict[int, Anomaly] = {}
        self._scored: dict[int, tuple[OpenEvents, int]] = {}

    def update(self, events: OpenEvents, sizes: dict[int, int], indexer: Indexer) -> list[Anomaly]:
        """`sizes` has the number of events of each open window, by its start."""
        state = self._state
        if (settings := SETTINGS.get(state)) != self._settings:
            self._scorer, self._settings = OpenWindowScorer(state), settings
        alerts = still_open(state, [self._alerts[s] for s in self._alerts.keys() & sizes.keys()])
        self._alerts = {alert.start: alert for alert in alerts}
        starts = sorted(start for start in sizes if not indexer.has_row(start))[-_MOST_WINDOWS:]
        before, self._scored = self._scored, {start: (events, sizes[start]) for start in starts}
        for start in starts if COURSE.exists(state) else ():
            if before.get(start) != self._scored[start]:
                found = self._score(start, events, sizes[start], indexer)
                if found and found.score >= self._alerts.get(start, found).score:
                    self._alerts[start] = found
        return with_incidents(state, self._alerts.values())

    def _score(self, start: int, events: OpenEvents, size: int, indexer: Indexer) -> Anomaly | None:
        if not (parts := _latest(events, start)):
            return None
        records, ids = (whole := Segment.joining(parts)).records, whole.ids
        texts = join_texts([Texts(records["lengths"].ravel(), np.frombuffer(ids, np.uint8))])
        modes = indexer.id_modes
        coords, new_ids = np.zeros((len(records), modes + 1), np.int32), []
        for mode in range(modes):
            names = texts.gather_every(modes, mode)
            rows, new, _ = indexer.look_up(mode, encode_ids(names))
            if new:
                places = pl.Series(new).search_sorted(names.filter(rows < 0)).to_numpy()
                rows[rows < 0] = rows_for_new(self._state, mode, len(new))[places]
            coords[:, mode] = rows
            new_ids.append(new)
        return self._scorer.alert(start, coords, records["value"].astype(float), new_ids, size)


def _latest(events: OpenEvents, start: int) -> list[Segment]:
    parts, room = [], MOST_SCORED
    for segment in reversed(events.segments):
        places = np.flatnonzero(mask := segment.records["start"] == start)
        mask[places[:-room]] = False
        if len(places):
            parts.append(segment.select(mask))
        if (room := room - len(places)) <= 0:
            break
    return parts[::-1]
