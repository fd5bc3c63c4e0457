"""What the checks of a window's ids and cells have found.

With m modes besides time, checks 0 to m - 1 are of the ids' amounts, the next m of their partners
or, for ratings, their values, and the last of the cells. One that does not apply has no columns.
"""

from dataclasses import dataclass

import numpy as np

from tensortide.anomalies import profiles
from tensortide.anomalies.layout import Measure
from tensortide.anomalies.observation import WindowSummary
from tensortide.anomalies.profiles import EXCUSED, SCORE, Rules


@dataclass(slots=True)
class Assessment:
    observation: WindowSummary
    rules: Rules
    rated: bool
    records: np.ndarray
    calibrations: np.ndarray
    """For the profiles' checks, then for those of values."""
    bounds: np.ndarray
    rows: np.ndarray
    """Each column's row among the profiles, or -1. A mode's ids begin with the window's slices."""
    findings: np.ndarray
    """See `profiles`. For values, the shares are the values expected."""
    tallies: np.ndarray
    level: float = 0.0
    """The total without what unusual ids have added or left out."""
    pairs: np.ndarray | None = None
    """For each cell, the score of being new and implausible: first as its window's, which allows
    for the other new cells, and then as an event's, which does not but stays below an alert."""

    @property
    def modes(self) -> int:
        return len(self.tallies) // 2

    @property
    def profiled(self) -> int:
        """So many checks compare with profiles, and the rest with the model's values."""
        return self.modes if self.rated else len(self.tallies)

    @property
    def score(self) -> float:
        best = max(self.tallies[:, SCORE].tolist())
        return best if self.pairs is None else max(best, self.pairs[0].max().item())

    @property
    def excused(self) -> float:
        """What habitual bursts have added to the total."""
        excused = self.tallies[:, EXCUSED].tolist()
        return max(excused[-1], *excused[: self.modes], key=abs)

    @property
    def is_of_values(self) -> bool:
        """Whether that is what the strongest check measures."""
        return self.rated and self.measure(int(self.tallies[:, SCORE].argmax())) == "value"

    def measure(self, check: int) -> Measure:
        if check >= self.profiled:
            return "value"
        return "partners" if check // self.modes == 1 else "amount"

    def scores(self) -> np.ndarray:
        """Of each column; negative for a fall."""
        scores, first = np.zeros(len(self.rows)), 0
        for kind, stop in enumerate([self.profiled, len(self.tallies)][: 1 + self.rated]):
            profiles.score_each(
                self.findings,
                self.bounds[first : stop + 1],
                self.tallies[first:],
                self.rules.checks,
                self.calibrations[kind],
                scores,
            )
            first = stop
        return scores

    def cell_scores(self, scores: np.ndarray) -> np.ndarray:
        """From `scores()`, the highest of each cell and its ids. An id that fell adds nothing."""
        bounds, cells, modes = self.bounds.tolist(), self.observation.cells.cells, self.modes
        best = np.zeros(len(cells))
        for check in range(2 * modes + 1):
            if len(own := scores[bounds[check] : bounds[check + 1]]):
                own = own if check == 2 * modes else own.take(cells[:, check % modes])
                np.maximum(best, own if check < self.profiled else np.abs(own), out=best)
        return best
