"""Scoring a window that has not closed, against a state that stays as it is.

What has come so far is held to what is usual for the whole window, so only rises count.
"""

import math
from collections.abc import Sequence

import numpy as np

from tensortide.anomalies.baselines import UsualTraffic
from tensortide.anomalies.causes import name_causes
from tensortide.anomalies.layout import ALERT_SCORE, Kind
from tensortide.anomalies.observer import Observer
from tensortide.anomalies.reading import Anomaly, read_causes
from tensortide.anomalies.surprise import excused
from tensortide.anomalies.totals import TOTAL, Totals
from tensortide.state import State
from tensortide.state.id_rows import rows_for_new
from tensortide.state.schema.anomalies import COURSE
from tensortide.state.schema.events import EVENTS, mode_names
from tensortide.state.schema.model import SETTINGS
from tensortide.tensor.entries import gather_entries


class OpenWindowScorer:
    """Make a new one once the rank has changed."""

    def __init__(self, state: State) -> None:
        self._state, self._settings = state, SETTINGS.get(state)
        self._baselines = UsualTraffic(state)
        self._observer = Observer(state, self._baselines)
        self._counts_events = EVENTS.get(state).value is None and self._settings.merge == "sum"

    def alert(
        self,
        start: int,
        coords: np.ndarray,
        values: np.ndarray,
        new_ids: Sequence[Sequence[str]],
        events: int,
    ) -> Anomaly | None:
        """If the window deserves one already. It has had so many `events`, of which some or all
        are given as for `EventScorer.score_window`."""
        state, baselines, settings = self._state, self._baselines, self._settings
        course, position = COURSE.get(state, None), baselines.calendar.position(start)
        if course is None or position <= course.newest:
            return None
        entries = gather_entries(coords, values, settings.merge, settings.dtype)
        seen = self._observer.observe(entries, self._observer.muted(entries, new_ids))
        if not (seen.nnz and seen.total):
            return None
        totals = Totals(state, baselines, only_reads=True)
        expected = totals.expect(position, course)
        assessment = baselines.assess(seen, position, expected.values[TOTAL], course, False)
        so_far = seen.total * (max(events / len(values), 1) if self._counts_events else 1)
        total, of_total = so_far - assessment.excused, 0.0
        if total > expected.values[TOTAL]:
            observed = [total, seen.mean][: len(expected.values)]
            expected = totals.reconsider(position, observed, expected, course)
            assessment.judge(expected.values[TOTAL], False)
            of_total = totals.score(TOTAL, total, expected) * (total > expected.values[TOTAL])
            if baselines.accepts_total(position, course):
                of_total = excused(of_total)
        usual = so_far if math.isnan(expected.values[TOTAL]) else max(expected.values[TOTAL], 0)
        # The ids and cells that are still to come will each have their chance to stand out too.
        allowance = math.log10(max(usual / seen.total, 1))
        if (score := max(of_total, assessment.score - allowance)) < ALERT_SCORE:
            return None

        kind: Kind = "mix"
        amounts, direction = (so_far, usual), 1
        if of_total >= ALERT_SCORE:
            kind = "surge"
            assessment = assessment.against_forecast(usual * seen.total / so_far)
        elif assessment.is_of_values:
            mean = expected.values[-1]
            kind, direction = "values", 0
            amounts = seen.mean, seen.mean if math.isnan(mean) else mean
        coming = [
            dict(zip(rows_for_new(state, mode, len(names)).tolist(), names, strict=True))
            for mode, names in enumerate(new_ids)
        ]
        causes = [
            [*ids, float(observed), float(normal), float(min(own, score)), measure, 0]
            for ids, observed, normal, own, measure in name_causes(baselines, assessment, direction)
        ]
        ids, cells = read_causes(
            causes, mode_names(state), lambda n, row: coming[n].get(row) or state.ids[n][row]
        )
        calendar, (observed_amount, usual_amount) = baselines.calendar, map(float, amounts)
        return Anomaly(
            window=calendar.label(start),
            start=start,
            end=calendar.end(start),
            score=float(score),
            kind=kind,
            observed=observed_amount,
            expected=usual_amount,
            ids=ids,
            cells=cells,
            provisional=True,
        )
