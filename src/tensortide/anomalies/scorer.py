"""Scoring each new window of a stream. Late events leave their window's score as it was."""

from collections.abc import Iterator

import numpy as np

from tensortide.anomalies import layout
from tensortide.anomalies.cells import CellModel
from tensortide.anomalies.checks import ScoreHistory
from tensortide.anomalies.clock import Clock
from tensortide.anomalies.detector import Detector
from tensortide.anomalies.layout import UNSET
from tensortide.anomalies.observation import Measure, Observation
from tensortide.anomalies.seasons import lag_rows
from tensortide.anomalies.shares import Shares, Tally
from tensortide.anomalies.surprise import anscombe
from tensortide.ingest.events.indexer import Window
from tensortide.state import State
from tensortide.state.schema.anomalies import CAUSES, FORECAST_ERRORS, NEWEST_SCORED, SCORES
from tensortide.state.schema.events import EVENTS, calendar_of
from tensortide.state.schema.model import SETTINGS
from tensortide.tensor.entries import Entries


class Scorer:
    """Call `expect` before the model learns a window, and `record` once it has."""

    def __init__(self, state: State) -> None:
        self._state, self._settings = state, SETTINGS.get(state)
        self._calendar = calendar_of(state)
        self._clock = Clock(self._calendar)
        self._measure = Measure.of(self._settings, EVENTS.get(state).value is not None)
        modes = len(state.ids)
        self._shares = [
            Shares(state, n, self._clock, self._measure.noise_floor) for n in range(modes)
        ]
        self._scores = SCORES.open(state, layout.COLUMNS, np.float64)
        self._causes = CAUSES.open(state, modes + 2, np.float64)
        self._cell_model: CellModel | None = None

    def expect(self, window: Window) -> list[Observation]:
        """Take what is needed from the model as it is now. Changes nothing."""
        entries, past, cycles = window.entries.fetch(), self._scores.data, self._clock.cycles
        if not window.new_starts:
            return []
        checked = [s.checked(rows) for s, rows in zip(self._shares, entries.rows, strict=False)]
        if len(past):
            self._cell_model = self._cell_model or CellModel(self._state, self._settings)
            id_rows = self._cell_model.id_rows(checked)
        observations, slices = [], _last_slices(entries, len(window.new_starts))
        for start, (cells, values) in zip(window.new_starts, slices, strict=True):
            position, amounts = self._clock.position(start), self._measure.amounts(values)
            total, usual = float(amounts.sum()), None
            if self._cell_model:
                rows, weights, totals = lag_rows(past, position, cycles)
                scales = np.ones(len(totals)) if self._measure.rated else total / (totals + 1e-30)
                time_rows = rows + self._scores.first
                usual = self._cell_model.closest(id_rows, time_rows, weights, scales, cells, values)
            observations.append(
                Observation(start, position, checked, cells, values, amounts, total, usual)
            )
        return observations

    def record(self, observations: list[Observation], fit: float) -> None:
        """Score the windows and add them to what is usual. The state must have their ids."""
        for observation in observations:
            record = self._new_record(observation, fit)
            newest = NEWEST_SCORED.get(self._state, None)
            if newest is None:
                self._learn_shares(observation, 1.0)
            elif observation.start > newest:
                self._judge(observation, record, self._calendar.end(newest))
            NEWEST_SCORED.set(
                self._state, observation.start if newest is None else max(observation.start, newest)
            )
            self._scores.append(record[None])

    def silence(self, now: int) -> float:
        """The score of there being no events in the whole windows from the newest until `now`."""
        if not len(self._scores.data):
            return 0.0
        past = self._past(self._clock.position(self._calendar.start(now)))
        return past.check_gap(is_over=False)[0]

    def drop_before(self, time_row: int) -> None:
        self._scores.drop_before(time_row)
        self._causes.drop_before(int(self._scores.data[0, layout.FIRST_CAUSE]))

    def _past(self, position: float) -> ScoreHistory:
        return ScoreHistory(self._scores.data, position, self._clock, self._measure.noise_floor)

    def _learn_shares(self, observation: Observation, weight: float) -> list[Tally]:
        slot = self._clock.slot(observation.position)
        return [
            shares.learn(
                observation.checked[n], observation.sums(n, observation.amounts), weight, slot
            )
            for n, shares in enumerate(self._shares)
        ]

    def _new_record(self, observation: Observation, fit: float) -> np.ndarray:
        record, past = np.full(layout.COLUMNS, UNSET), self._scores.data
        record[layout.FIRST_CAUSE], record[layout.CAUSE_COUNT] = self._causes.size, 0
        record[layout.FIT], record[layout.TOTAL] = fit, observation.total
        record[layout.ANSCOMBE] = anscombe(observation.total, self._measure.noise_floor)
        record[layout.EXPECTED_ANSCOMBE] = record[layout.ANSCOMBE]
        if self._measure.rated:
            record[layout.MEAN] = observation.values.mean(dtype=np.float64)
        # Positions never fall, or they could not be searched.
        least = past[-1, layout.POSITION] if len(past) else -np.inf
        record[layout.POSITION] = max(observation.position, least)
        return record

    def _judge(self, observation: Observation, record: np.ndarray, gap_start: int) -> None:
        past = self._past(record[layout.POSITION])
        if gap_start < observation.start:
            record[layout.GAP_START] = gap_start
            record[layout.GAP_SCORE], record[layout.GAP_EXPECTED] = past.check_gap(is_over=True)
        stored = FORECAST_ERRORS.find(self._state)
        errors = np.zeros((2, len(self._clock.cycles), 2)) if stored is None else stored.copy()
        FORECAST_ERRORS.set(self._state, errors)
        detector = Detector(observation, self._measure, past, record, errors)
        # A flood must not drown the shares that took many windows to learn.
        most = 2 * detector.usual_total + 10 * self._measure.noise_floor
        tallies = self._learn_shares(
            observation, most / observation.total if 0 < most < observation.total else 1.0
        )
        if causes := detector.conclude(tallies):
            record[layout.CAUSE_COUNT] = len(causes)
            self._causes.append(np.array(causes))


def _last_slices(entries: Entries, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The cells and values of each of the last time slices. Every cell's time becomes 0."""
    slices = len(entries.rows[-1])
    if slices == 1:
        yield entries.cells, entries.values
        return
    order = entries.cells[:, -1].argsort(kind="stable")
    bounds = entries.cells[order, -1].searchsorted(np.arange(slices + 1))
    for i in range(slices - count, slices):
        chosen = order[bounds[i] : bounds[i + 1]]
        cells = entries.cells[chosen]
        cells[:, -1] = 0
        yield cells, entries.values[chosen]
