"""Putting one window through every check, and finding its score, kind and causes."""

import numpy as np

from tensortide.anomalies import evidence, layout
from tensortide.anomalies.causes import name_causes
from tensortide.anomalies.checks import ScoreHistory
from tensortide.anomalies.evidence import Evidence
from tensortide.anomalies.layout import (
    CELLS_CHECK,
    MEAN_CHECK,
    OFFSETS_CHECK,
    SHARES_CHECK,
    TOTAL_CHECK,
    Kind,
)
from tensortide.anomalies.observation import Measure, Observation
from tensortide.anomalies.shares import Tally
from tensortide.anomalies.surprise import best_of, inverse_anscombe, strongest

# Below this score a window is ordinary, and has no causes to look for.
_LEAST_EXPLAINED = 1.0
_CELLS_STAND_OUT = 3.0
# By direction: 0, 1 and -1.
_KINDS_OF_AMOUNTS: tuple[Kind, ...] = ("mix", "surge", "drop")
_KINDS_OF_VALUES: tuple[Kind, ...] = ("values", "high", "low")


class Detector:
    """Fills in the window's `record`. `errors` has the forecast errors of totals and of means."""

    def __init__(
        self,
        observation: Observation,
        measure: Measure,
        past: ScoreHistory,
        record: np.ndarray,
        errors: np.ndarray,
    ) -> None:
        self._seen, self._measure, self._past, self._record = observation, measure, past, record
        self._scores = {TOTAL_CHECK: past.check_total(record, errors[0])}
        self.usual_total = inverse_anscombe(record[layout.EXPECTED_ANSCOMBE], measure.noise_floor)
        if measure.rated:
            self._scores[MEAN_CHECK], self._usual_mean = past.check_mean(record, errors[1])

    def conclude(self, tallies: list[Tally]) -> list[list[float]]:
        """Make the checks of ids and cells. Returns rows for the causes table."""
        observation, measure, record = self._seen, self._measure, self._record
        self._check(SHARES_CHECK, [tally.deviations for tally in tallies], 1.0)
        cells = self._check_cells(tallies)
        record[layout.SCORE] = best_of(max(self._scores.values()), len(self._scores))

        lead = self._lead()
        of_values = measure.rated and lead not in (TOTAL_CHECK, SHARES_CHECK)
        observed, usual, kinds = observation.total, self.usual_total, _KINDS_OF_AMOUNTS
        if of_values:
            observed, usual, kinds = record[layout.MEAN], self._usual_mean, _KINDS_OF_VALUES
        direction = (1 if observed > usual else -1) if lead in (TOTAL_CHECK, MEAN_CHECK) else 0
        record[layout.KIND] = layout.KINDS.index(kinds[direction])
        record[layout.OBSERVED], record[layout.EXPECTED] = observed, usual
        if record[layout.SCORE] < _LEAST_EXPLAINED:
            return []

        searched = None
        if of_values and cells:
            ids = [evidence.value_evidence(observation, n, t, cells) for n, t in enumerate(tallies)]
            searched = observation.cells, cells
        else:
            total = self.usual_total if direction else observation.total
            ids = [evidence.amount_evidence(tally, total, measure.noise_floor) for tally in tallies]
            if cells and not measure.rated:
                searched = evidence.with_absent_cells(observation, ids, measure, total)
        stand_out = lead == CELLS_CHECK or self._scores.get(CELLS_CHECK, 0) >= _CELLS_STAND_OUT
        return name_causes(observation.checked, ids, searched, direction, stand_out)

    def _check_cells(self, tallies: list[Tally]) -> Evidence | None:
        observation, measure = self._seen, self._measure
        if not observation.usual:
            return None
        expected, least = (
            observation.usual.at(observation.cells),
            measure.least_residual(observation.values),
        )
        cells = Evidence(
            observation.values, expected, measure.residuals(observation.values, expected)
        )
        self._check(CELLS_CHECK, [cells.deviations], least)
        if measure.rated:
            offsets = [
                evidence.offsets(observation, n, tally, cells) for n, tally in enumerate(tallies)
            ]
            self._check(OFFSETS_CHECK, offsets, least)
        return cells

    def _check(self, column: int, deviations: list[np.ndarray], least: float) -> None:
        strength = strongest(np.concatenate(deviations)) + least
        self._scores[column] = self._past.check_strength(self._record, column, strength)

    def _lead(self) -> int:
        """The check that describes the window best.

        A change in the whole upsets its parts too, so it goes first once it is beyond doubt.
        """
        for check in (TOTAL_CHECK, MEAN_CHECK):
            if self._scores.get(check, 0) >= layout.ALERT_SCORE:
                return check
        return max(self._scores, key=self._scores.__getitem__)
