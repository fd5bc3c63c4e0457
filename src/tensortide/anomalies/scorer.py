"""Scoring each window of a stream, and keeping what is flagged out of the baselines."""

import math
from typing import NamedTuple

import numpy as np

from tensortide.anomalies import layout
from tensortide.anomalies.assessment import Assessment
from tensortide.anomalies.baselines import UsualTraffic
from tensortide.anomalies.causes import Cause, name_causes
from tensortide.anomalies.layout import ALERT_SCORE, FLAG_SCORE, LULL, UNSET, Kind
from tensortide.anomalies.observation import AMOUNTS, WindowSummary, slice_sums
from tensortide.anomalies.observer import Observer, muted_ids
from tensortide.anomalies.score_table import ScoreTable
from tensortide.anomalies.surprise import HISTORY, excused
from tensortide.anomalies.totals import MEAN, TOTAL, Expectation, Totals
from tensortide.config.anomalies import AnomaliesConfig
from tensortide.ingest.events.indexer import Window
from tensortide.ingest.events.time_rows import FAR
from tensortide.state import State
from tensortide.state.schema.anomalies import (
    ANOMALY_SETTINGS,
    COURSE,
    LULL_PASSED,
    OUTAGE,
    Course,
    Outage,
)
from tensortide.state.schema.events import WINDOW_CLOCK, WINDOWS, calendar_of
from tensortide.state.schema.model import BATCHES, TIME_POSITIONS
from tensortide.tensor.entry_functions import BySlice

# Below this score a window is ordinary, and has no causes to look for.
_LEAST_EXPLAINED = 1.0


class Arrival(NamedTuple):
    """What a batch brings for one time row."""

    time_row: int
    total: float
    unmuted: float
    observation: WindowSummary | None
    """None for a few late events."""
    is_unfinished: bool


class Scorer:
    """Call `observe` before the model learns a window, and `record` once it has."""

    def __init__(self, state: State, settings: AnomaliesConfig) -> None:
        before, course = ANOMALY_SETTINGS.get(state, AnomaliesConfig()), COURSE.get(state, None)
        if course and muted_ids(settings) != muted_ids(before):
            course.muted = course.newest
            COURSE.set(state, course)
        ANOMALY_SETTINGS.set(state, settings)
        self._state, self._calendar = state, calendar_of(state)
        self._table = ScoreTable(state)
        self._baselines = baselines = UsualTraffic(state)
        self._observer = Observer(state, baselines)
        self._totals = Totals(state, baselines)
        if self._table.scores.size and not COURSE.exists(state):
            self._learn_past_totals()

    def observe(self, window: Window) -> list[Arrival]:
        """Take what is needed from the entries, and from the model as it is. Changes nothing."""
        batch, rated, scores = window.entries, self._baselines.rated, self._table.scores
        muted, time_rows = self._observer.muted(batch, window.new_ids), batch.rows[-1]
        sums = slice_sums(batch, muted, rated)
        totals = (slice_sums(batch, [], rated) if muted else sums)[-1][:, AMOUNTS].tolist()
        arrivals = []
        for step, row in enumerate(time_rows.tolist()):
            unmuted, seen = sums[-1].item(step, AMOUNTS), None
            if row >= scores.size or unmuted > scores.data[row - scores.first, layout.ARRIVED] >= 0:
                if len(time_rows) == 1:
                    seen = self._observer.observe(batch, muted, sums)
                else:
                    others = BySlice(len(sums) - 1, time_rows != row)
                    seen = self._observer.observe(batch, [*muted, others])
            is_unfinished = window.unfinished and row == time_rows[-1]
            arrivals.append(Arrival(row, totals[step], unmuted, seen, is_unfinished))
        return arrivals

    def record(self, arrivals: list[Arrival], fit: float) -> None:
        """Score the windows and add them to what is usual. The state must have their ids."""
        for arrival in arrivals:
            if arrival.time_row < self._table.scores.size:
                self._add_late(arrival)
            else:
                self._add_window(arrival, fit)

    def silence(self, now: int) -> float:
        """The score of there being no events in the whole windows from the newest until `now`.

        Once that is an alert it is stored, as an outage that goes on.
        """
        course, stop = COURSE.get(self._state, None), self._calendar.position(now)
        if course is None or stop <= course.newest + 1:
            return 0.0
        start, end = self._calendar.start_at(course.newest + 1), self._calendar.start_at(stop)
        latest = self._table.scores.data[-LULL:, layout.SCORE]
        if stop > course.newest + LULL and latest.max(initial=0) >= ALERT_SCORE:
            LULL_PASSED.set(self._state, True)
        before = OUTAGE.get(self._state, None)
        if before and before.end >= end:
            return before.score
        # The forecaster's stored weights must not depend on when this is asked.
        totals = Totals(self._state, self._baselines, only_reads=True)
        score, expected = totals.check_gap(course, stop, is_over=False)
        score = max(score, before.score) if before else score
        if score >= ALERT_SCORE:
            OUTAGE.set(self._state, Outage(start, end, score, expected))
        return score

    def drop_before(self, time_row: int) -> None:
        self._table.drop_before(time_row)

    def _position(self, time_row: int) -> int:
        windows = WINDOWS.get(self._state)
        return self._calendar.position(windows.data.item(time_row - windows.first, 0))

    def _learn_past_totals(self) -> None:
        """For a migrated model."""
        scores, mean, positions = self._table.scores, [math.nan] * self._baselines.rated, []
        for row, record in enumerate(scores.data.tolist(), scores.first):
            if not self._is_stray(row, position := self._position(row)):
                total, is_alert = record[layout.TOTAL], record[layout.SCORE] >= ALERT_SCORE
                usual = math.nan if is_alert else total
                self._totals.write(position, [total, *mean], [usual, *mean])
                positions.append(position)
        first = min(positions)
        COURSE.set(self._state, Course(first, max(positions), first, len(positions)))

    def _add_window(self, arrival: Arrival, fit: float) -> None:
        state, seen, position = self._state, arrival.observation, self._position(arrival.time_row)
        assert seen is not None
        record = self._table.record(arrival.time_row)
        record[layout.FIT], record[layout.TOTAL] = fit, arrival.total
        record[layout.ON_TIME] = record[layout.ARRIVED] = seen.total
        if self._is_stray(arrival.time_row, position, seen.nnz):
            return
        course, before = COURSE.get(state, None), arrival.time_row - 1
        # The stream's first events may have turned out to be strays.
        if course is None or (0 <= before < 4 and self._is_stray(before, self._position(before))):
            self._totals.clear()
            course = Course(position, position - 1, position)
        is_whole = not arrival.is_unfinished
        if position <= course.newest:
            is_whole &= self._fill_gap(arrival.time_row, position, seen.total)
        elif position > course.newest + 1:
            self._close_gap(record, position, course)
        OUTAGE.remove(state)
        LULL_PASSED.remove(state)

        expected = self._totals.expect(position, course)
        forecast = expected.values[TOTAL]
        # Unless it looks like a drop, a window that may lack events is like any other.
        has_falls = is_whole or not seen.total < forecast
        has_falls = has_falls or self._totals.score(TOTAL, seen.total, expected) < _LEAST_EXPLAINED
        assessment = self._baselines.assess(seen, position, forecast, course, has_falls)
        observed = [seen.total - assessment.excused, seen.mean][: len(expected.values)]
        scores = self._total_scores(observed, expected, has_falls)
        forecast_alone = expected
        if max(scores) >= FLAG_SCORE / 2:
            course.is_catching_up &= position > course.newest
            expected = self._totals.reconsider(position, observed, expected, course)
            scores = self._total_scores(observed, expected, has_falls)
            if expected.values[TOTAL] != forecast:
                forecast = expected.values[TOTAL]
                assessment.judge(forecast, has_falls)
        else:
            course.is_catching_up = False
        if not math.isnan(forecast + expected.spreads[TOTAL]):
            record[layout.FORECAST], record[layout.SPREAD] = forecast, expected.spreads[TOTAL]

        if has_falls:
            if scores[TOTAL] < FLAG_SCORE and position > course.newest:
                self._totals.note_miss(observed[TOTAL], forecast_alone, course)
            scores = self._learn_totals(position, assessment, observed, expected, scores, course)
        else:
            self._totals.ignore(position, position + 1)
        if arrival.time_row:
            self._conclude(arrival.time_row, assessment, expected, scores)
        self._baselines.learn(assessment)
        course.first, course.newest = min(course.first, position), max(course.newest, position)
        COURSE.set(state, course)

    def _total_scores(
        self, observed: list[float], expected: Expectation, has_falls: bool
    ) -> list[float]:
        total, usual = observed[TOTAL], expected.values[TOTAL]
        scores = [self._totals.score(TOTAL, total, expected) if has_falls or total > usual else 0.0]
        if len(observed) > MEAN:
            size = total / usual if usual > total > 0 else 1.0
            scores.append(self._totals.score(MEAN, observed[MEAN], expected, size))
        return scores

    def _learn_totals(
        self,
        position: int,
        assessment: Assessment,
        observed: list[float],
        expected: Expectation,
        scores: list[float],
        course: Course,
    ) -> list[float]:
        """Returns the scores, lowered if this window ends a change's time as an alert."""
        # A second doubtful window in a row is held too, or the forecaster would follow a ramp.
        least = FLAG_SCORE / 2 if course.was_doubtful else FLAG_SCORE
        course.was_doubtful = max(scores) >= FLAG_SCORE / 2
        usual = [math.nan if s >= least else o for o, s in zip(observed, scores, strict=True)]
        level = assessment.level
        if level != assessment.observation.total and self._totals.score(TOTAL, level, expected) < 1:
            usual[TOTAL] = level
        self._totals.write(position, observed, usual)
        course.windows += not math.isnan(usual[TOTAL])
        if position <= course.newest:
            return scores
        if max(scores) < least:
            course.held_since = None
            return scores
        course.held_since = since = position if course.held_since is None else course.held_since
        if not self._baselines.accepts_total(position, course):
            return scores
        self._totals.accept(since, position + 1)
        course.held_since, course.unsettled_since, course.is_catching_up = None, position, True
        return [excused(score) for score in scores]

    def _conclude(
        self, time_row: int, assessment: Assessment, expected: Expectation, scores: list[float]
    ) -> None:
        """A change in the whole upsets its parts too, so it leads once it is beyond doubt."""
        seen, best = assessment.observation, max(*scores, assessment.score)
        lead = next((n for n, s in enumerate(scores) if s >= min(best, ALERT_SCORE) > 0), None)
        of_values = lead == MEAN or (lead is None and assessment.is_of_values)
        observed, usual = seen.mean if of_values else seen.total, expected.values[of_values]
        usual = observed if math.isnan(usual) else usual
        direction = 0 if lead is None else 1 if observed > usual else -1
        kinds: tuple[Kind, ...] = (
            ("values", "high", "low") if of_values else ("mix", "surge", "drop")
        )
        causes: list[Cause] = []
        if best >= _LEAST_EXPLAINED:
            if lead == TOTAL:
                assessment = assessment.against_forecast(usual)
            causes = name_causes(self._baselines, assessment, direction)
        amounts = observed, usual if of_values else max(usual, 0.0)
        self._table.conclude(time_row, best, kinds[direction], amounts, causes)

    def _is_stray(self, time_row: int, position: int, cells: int = 0) -> bool:
        """A few events far from the rest, which the stream's clock has not followed.

        It is slow to follow the few `cells` after an outage, which must be scored all the same.
        """
        positions = TIME_POSITIONS.get(self._state)
        placed = positions.data.item(time_row - positions.first, 0)
        ahead = position - placed - WINDOW_CLOCK.get(self._state).origin
        return ahead != 0 and not (0 < ahead <= FAR and cells > LULL)

    def _close_gap(self, record: np.ndarray, position: int, course: Course) -> None:
        score, expected = self._totals.check_gap(course, position, is_over=True)
        record[layout.GAP_START] = self._calendar.start_at(course.newest + 1)
        record[layout.GAP_SCORE], record[layout.GAP_EXPECTED] = score, expected
        record[layout.GAP_OBSERVED], record[layout.GAP_BATCH] = 0, BATCHES.get(self._state)
        if position - course.newest > self._totals.span:
            self._totals.clear()
            course.first, course.unsettled_since, course.windows = position, position, 0
        elif score >= FLAG_SCORE:
            self._totals.ignore(course.newest + 1, position)

    def _fill_gap(self, time_row: int, position: int, total: float) -> bool:
        """For a window before the newest. Returns whether it is part of a backfill, and so whole;
        otherwise it may be just the first of its late events."""
        starts, scores = WINDOWS.get(self._state).data[:, 0], self._table.scores
        start, gap_starts = self._calendar.start_at(position), scores.data[:, layout.GAP_START]
        holds = (gap_starts != UNSET) & (gap_starts <= start) & (start < starts[: len(gap_starts)])
        for place in np.flatnonzero(holds).tolist():
            record = self._table.record(place + scores.first)
            record[layout.GAP_OBSERVED] += total
            if (
                record[layout.GAP_SCORE]
                and 2 * record[layout.GAP_OBSERVED] > record[layout.GAP_EXPECTED]
            ):
                record[layout.GAP_SCORE], record[layout.GAP_BATCH] = 0, BATCHES.get(self._state)
        return not holds.any()

    def _add_late(self, arrival: Arrival) -> None:
        """Score a window again once most of it has come late, or if it looked like a drop."""
        row, table = arrival.time_row, self._table
        record = table.record(row)
        record[layout.TOTAL] += arrival.total
        record[layout.ARRIVED] += arrival.unmuted
        if record[layout.FORECAST] == UNSET or record[layout.SCORE] == UNSET:
            return
        before, arrived = record.item(layout.SCORE), record.item(layout.ARRIVED)
        kind = layout.KINDS[int(record[layout.KIND])]
        if arrived <= 2 * record[layout.ON_TIME] and (kind != "drop" or before < FLAG_SCORE):
            return
        # The forecast is of what comes on time, and this window may not have all the rest yet.
        place, course = row - table.scores.first, COURSE.get(self._state)
        earlier = table.scores.data[max(place - HISTORY, 0) : place]
        earlier = earlier[earlier[:, layout.ON_TIME] > 0]
        growths = earlier[:, layout.ARRIVED] / earlier[:, layout.ON_TIME]
        forecast, growth = record.item(layout.FORECAST), 1.0
        if arrived > forecast > 0 and len(growths):
            growth = min(float(np.median(growths)), arrived / forecast)
        spread = max(record.item(layout.SPREAD), math.sqrt(self._baselines.noise_floor * forecast))
        expected = Expectation([forecast * growth], [spread * growth], [len(growths)])
        score = self._totals.score(TOTAL, arrived, expected)
        if kind not in ("surge", "drop") and before > score:
            score = before
        else:
            kind = "surge" if arrived > forecast * growth else "drop"
        causes: list[Cause] | None = [] if score < before - 1 and score < FLAG_SCORE else None
        if seen := arrival.observation:
            usual = min(forecast * growth, seen.total)
            assessment = self._baselines.assess(seen, self._position(row), usual, course, False)
            if assessment.score > score:
                score, kind = assessment.score, kind if score >= ALERT_SCORE else "mix"
            elif kind == "surge":
                assessment = assessment.against_forecast(usual)
            if score >= _LEAST_EXPLAINED and kind != "drop":
                causes = name_causes(self._baselines, assessment, 1)
        # Each further late event is no news.
        if seen or abs(score - before) >= 1 or (score >= ALERT_SCORE) != (before >= ALERT_SCORE):
            amounts = arrived, forecast * growth
            if kind in ("high", "low", "values"):
                amounts = record.item(layout.OBSERVED), record.item(layout.EXPECTED)
            table.conclude(row, score, kind, amounts, causes)
