"""A score for each event, against a state that stays as it is."""

from collections.abc import Callable, Sequence

import numpy as np

from tensortide.anomalies.baselines import UsualTraffic
from tensortide.anomalies.observer import Observer
from tensortide.anomalies.totals import TOTAL, Totals
from tensortide.ingest.events.batch import Events
from tensortide.kernels.jit import kernel
from tensortide.state import State
from tensortide.state.id_rows import rows_for_new
from tensortide.state.schema.anomalies import COURSE
from tensortide.state.schema.events import calendar_of
from tensortide.state.schema.model import SETTINGS
from tensortide.tensor.entries import gather_entries


class EventScorer:
    def __init__(self, state: State) -> None:
        self._state, self._calendar, self._settings = state, calendar_of(state), SETTINGS.get(state)
        self._baselines = UsualTraffic(state)
        self._observer = Observer(state, self._baselines)
        self._totals = Totals(state, self._baselines, only_reads=True)

    def score(
        self, events: Events, find: Callable[[int, list[str]], np.ndarray], rows: int
    ) -> np.ndarray:
        """A score for each of the `rows` that the events came from, or NaN. `find` gives the rows
        of a mode's ids, and -1 for those unknown."""
        codes, new_ids = [], []
        for mode, ids in enumerate(events.ids):
            used, places = np.unique(ids.codes, return_inverse=True)
            names = ids.names.gather(used).to_list()
            found, new = find(mode, names), dict[str, int]()
            unknown = np.flatnonzero(found < 0)
            numbers = [new.setdefault(names[place], len(new)) for place in unknown.tolist()]
            found[unknown] = rows_for_new(self._state, mode, len(new))[numbers]
            codes.append(found.astype(np.uint32)[places])
            new_ids.append(list(new))
        # The codes now are rows, so they are sorted by window along with their events.
        ids_as_rows = tuple(ids.recoded(c) for ids, c in zip(events.ids, codes, strict=True))
        coded = Events(ids_as_rows, events.times, events.starts, events.values, events.sources)
        scores = np.full(rows, np.nan)
        for start, part in coded.by_window():
            coords = np.column_stack([*(ids.codes for ids in part.ids), np.zeros(len(part), bool)])
            of_events = self.score_window(start, coords.astype(np.int32), part.values, new_ids)
            np.fmax.at(scores, part.sources, of_events)
        return scores

    def score_window(
        self,
        start: int,
        coords: np.ndarray,
        values: np.ndarray,
        new_ids: Sequence[Sequence[str]],
    ) -> np.ndarray:
        """Of all or some of one window's events, by their int32 rows, with any one time row.

        `new_ids` are those that the state has yet to add.
        """
        course, settings = COURSE.get(self._state, None), self._settings
        if course is None:
            return np.zeros(len(values))
        entries = gather_entries(coords, values, settings.merge, settings.dtype)
        muted = self._observer.muted(entries, new_ids)
        seen = self._observer.observe(entries, muted, every_cell=True)
        if not seen.nnz:
            return np.zeros(len(values))
        position = self._calendar.position(start)
        forecast = self._totals.expect(position, course).values[TOTAL]
        # Whenever the events were, they are held to what is usual now.
        found = self._baselines.assess(seen, course.newest + 1, forecast, course, False)
        of_cells, scores = self._baselines.event_scores(found), np.zeros(len(values))
        _spread_over_events(seen.coords, of_cells, coords, scores)
        return scores


@kernel
def _spread_over_events(
    cells: np.ndarray, of_cells: np.ndarray, events: np.ndarray, scores: np.ndarray
) -> None:
    """Each event's cell is looked for among the sorted `cells`, which lack the muted ones."""
    for i in range(len(events)):
        low, high = 0, len(cells)
        while low < high:
            middle, mode = (low + high) >> 1, 0
            while mode < cells.shape[1] and cells[middle, mode] == events[i, mode]:
                mode += 1
            if mode == cells.shape[1]:
                scores[i] = of_cells[middle]
                break
            if cells[middle, mode] < events[i, mode]:
                low = middle + 1
            else:
                high = middle
