"""Writing each window's score, causes and incident."""

from bisect import bisect_left

import numpy as np

from tensortide.anomalies import layout
from tensortide.anomalies.causes import Cause
from tensortide.anomalies.layout import ALERT_SCORE, ANY, CAUSE_FIELDS, LULL, UNSET, Kind
from tensortide.anomalies.likeness import Likeness, likeness
from tensortide.ingest.events.time_rows import FAR
from tensortide.state import State
from tensortide.state.schema.anomalies import CAUSES, SCORES
from tensortide.state.schema.events import WINDOW_CLOCK, WINDOWS, calendar_of
from tensortide.state.schema.model import BATCHES, TIME_POSITIONS

_NEW_RECORD = np.full(layout.COLUMNS, UNSET)
_NEW_RECORD[[layout.FIRST_CAUSE, layout.CAUSE_COUNT]] = 0


class ScoreTable:
    def __init__(self, state: State) -> None:
        self._state, self._calendar = state, calendar_of(state)
        self.scores = SCORES.open(state, layout.COLUMNS, np.float64)
        self._causes = CAUSES.open(state, len(state.ids) + CAUSE_FIELDS, np.float64)

    def record(self, time_row: int) -> np.ndarray:
        """To write to. The row after the last is added, with nothing set."""
        scores = self.scores
        if time_row == scores.size:
            scores.grow(time_row + 1)
            scores.data[-1] = _NEW_RECORD
        scores.mark(np.array([time_row]))
        return scores.data[time_row - scores.first]

    def conclude(
        self,
        time_row: int,
        score: float,
        kind: Kind,
        amounts: tuple[float, float],
        causes: list[Cause] | None,
    ) -> None:
        """`amounts` are observed and expected. With no list of causes, those named before stay."""
        record = self.record(time_row)
        record[layout.SCORE], record[layout.KIND] = score, layout.KINDS.index(kind)
        record[layout.OBSERVED], record[layout.EXPECTED] = amounts
        record[layout.BATCH] = BATCHES.get(self._state)
        if causes is not None:
            record[layout.FIRST_CAUSE], record[layout.CAUSE_COUNT] = self._causes.size, len(causes)
        if causes:
            self._causes.append(np.array([[*ids, *rest, time_row] for ids, *rest in causes]))
        record[layout.INCIDENT] = self._incident(time_row) if score >= ALERT_SCORE else UNSET

    def drop_before(self, time_row: int) -> None:
        self.scores.drop_before(time_row)
        causes = self._causes
        while len(causes.data) and causes.data[0, layout.CAUSE_TIME_ROW] < time_row:
            causes.drop_before(causes.first + 1)

    def _incident(self, time_row: int) -> float:
        """An alert joins one just before it that has the same causes."""
        starts, records = WINDOWS.get(self._state).data[:, 0], self.scores.data
        place, calendar = time_row - self.scores.first, self._calendar
        position = calendar.position(starts.item(place)) - LULL
        earliest = calendar.start_at(position)
        # The stream's clock never goes back, and no scored row was far ahead of it.
        clocks = TIME_POSITIONS.get(self._state).data[:, 1]
        first = bisect_left(clocks, position - FAR - WINDOW_CLOCK.get(self._state).origin)
        recent = starts[first : len(records)]
        near = first + ((recent >= earliest) & (recent < starts[place])).nonzero()[0]
        own = self._likeness(records[place])
        for other in sorted(near.tolist(), key=starts.item, reverse=True):
            is_alert = records[other, layout.SCORE] >= ALERT_SCORE
            if is_alert and own.matches(self._likeness(records[other])):
                return records[other, layout.INCIDENT]
        return starts[place]

    def _likeness(self, record: np.ndarray) -> Likeness:
        first, named = int(record[layout.FIRST_CAUSE]) - self._causes.first, []
        for cause in self._causes.data[first : first + int(record[layout.CAUSE_COUNT])].tolist():
            ids = [item for item in enumerate(cause[:-CAUSE_FIELDS]) if item[1] != ANY]
            if len(ids) == 1:
                named.append((*ids[0], cause[layout.CAUSE_OBSERVED] - cause[layout.CAUSE_EXPECTED]))
        change = record[layout.OBSERVED] - record[layout.EXPECTED]
        return likeness(layout.KINDS[int(record[layout.KIND])], change, named)
