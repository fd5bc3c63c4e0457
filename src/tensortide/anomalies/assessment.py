"""What the checks of a window's ids and cells have found.

With m modes besides time, checks 0 to m - 1 are of the ids' amounts, the next m of their partners
or, for ratings, their values, and the last of the cells. One that does not apply has no columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from tensortide.anomalies import judging
from tensortide.anomalies.layout import Measure
from tensortide.anomalies.observation import WindowSummary
from tensortide.anomalies.profiles import EVIDENCE, Rules


@dataclass(slots=True)
class Assessment:
    observation: WindowSummary
    profiled: int
    """So many checks compare with profiles, and the rest with the model's values."""
    calibrations: np.ndarray
    tallies: np.ndarray
    records: np.ndarray
    rules: Rules
    bounds: np.ndarray
    rows: np.ndarray
    """Each column's row among the profiles, or -1. A mode's ids begin with the window's slices."""
    findings: np.ndarray
    """See `profiles`. For values, the shares are the values expected."""
    level: float = 0.0
    """The total without what unusual ids have added or left out."""
    score: float = 0.0
    excused: float = 0.0
    """What habitual bursts have added to the total."""
    pairs: np.ndarray | None = None
    """For each cell, the score of being new and implausible: first as its window's, which allows
    for the other new cells, and then as an event's, which does not but stays below an alert."""
    pair_score: float = 0.0

    @property
    def modes(self) -> int:
        return len(self.tallies) // 2

    @property
    def rated(self) -> bool:
        return self.profiled < len(self.tallies)

    @property
    def is_of_values(self) -> bool:
        """Whether that is what the strongest check measures."""
        return self.rated and self.measure(int(self.tallies[:, judging.SCORE].argmax())) == "value"

    def measure(self, check: int) -> Measure:
        if check >= self.profiled:
            return "value"
        return "partners" if check // self.modes == 1 else "amount"

    def judge(self, forecast: float, with_falls: bool, by_forecast: bool = False) -> None:
        """Also to judge it again, by another forecast. See `judging.judge`."""
        seen = self.observation
        self.level, score, self.excused = judging.judge(
            self.findings,
            self.bounds,
            seen.cells.cells,
            self.profiled,
            self.tallies,
            self.records,
            self.calibrations,
            self.rules,
            float(seen.total),
            float(seen.nnz),
            float(forecast if by_forecast or forecast > 0 else seen.total),
            bool(with_falls),
            by_forecast,
        )
        self.score = max(score, self.pair_score)

    def against_forecast(self, forecast: float) -> "Assessment":
        """With no allowance for the window's own total, to explain that total."""
        again = replace(self, findings=self.findings.copy(), tallies=self.tallies.copy())
        again.judge(forecast, True, by_forecast=True)
        again.findings[EVIDENCE, self.bounds[self.profiled] :] = 0
        return again

    def scores(self) -> np.ndarray:
        """Of each column; negative for a fall."""
        shared = self.findings, self.bounds, self.profiled, self.tallies, self.calibrations
        return judging.score_each(*shared, self.rules.checks)

    def cell_scores(self, scores: np.ndarray) -> np.ndarray:
        """From `scores()`, the highest of each cell and its ids."""
        cells = self.observation.cells.cells
        return judging.best_of_cells(scores, self.bounds, self.profiled, cells)
