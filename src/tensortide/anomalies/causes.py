"""Choosing the ids and cells to name for a score."""

from typing import NamedTuple

import numpy as np

from tensortide.anomalies.assessment import Assessment
from tensortide.anomalies.baselines import UsualTraffic
from tensortide.anomalies.judging import MARKED
from tensortide.anomalies.layout import ANY, FLAG_SCORE, MEASURES
from tensortide.anomalies.profiles import OBSERVED, SHARE, strongest

_MOST_IDS = 10
_MOST_CELLS = 5
# What is not flagged needs this much of the highest score.
_NEAR_THE_TOP = 0.7


class Cause(NamedTuple):
    """A row of the causes table, but for its time row."""

    ids: list[int]
    observed: float
    expected: float
    score: float
    measure: int


def name_causes(baselines: UsualTraffic, found: Assessment, direction: int) -> list[Cause]:
    """Ids and then cells, strongest first. `direction` is 1 or -1 for only rises or falls, or 0."""
    seen, modes, bounds, signed = (
        found.observation,
        found.modes,
        found.bounds.tolist(),
        found.scores(),
    )
    scores = np.maximum(direction * signed, 0) if direction else np.abs(signed)
    of_cells = scores[bounds[-2] :]
    if found.pairs is not None and direction >= 0:
        np.maximum(of_cells, found.pairs[0], out=of_cells)
    least = min(FLAG_SCORE, _NEAR_THE_TOP * scores.max().item()) or 1.0
    named: dict[tuple[int, int], Cause] = {}

    def name(check: int, place: int, score: float) -> None:
        mode = check % modes
        row = (
            found.rows.item(bounds[mode] + place) if check < 2 * modes else seen.coords.item(place)
        )
        if (mode, row) not in named or named[mode, row].score < score:
            ids = [row if other == mode else ANY for other in range(modes)]
            named[mode, row] = _cause(found, check, place, ids, score)

    # With one mode besides time, a cell is an id.
    for check in range(2 * modes + (modes == 1)):
        own = scores[bounds[check] : bounds[check + 1]]
        for place in _strongest(own, least, _MOST_IDS):
            name(check, place, own.item(place))

    cells: list[Cause] = []
    if modes > 1 and len(of_cells):
        of_events = np.maximum(of_cells, found.cell_scores(signed))
        ranks = of_cells * (of_events >= least)
        for place in _strongest(ranks, min(least, _NEAR_THE_TOP * ranks.max().item()), _MOST_CELLS):
            ids, own_score = seen.coords[place].tolist(), of_cells.item(place)
            cells.append(_cause(found, 2 * modes, place, ids, of_events.item(place)))
            # A cell that stands out by itself brings its ids along.
            if own_score >= least and not named.keys() & set(enumerate(ids)):
                for mode in range(modes):
                    name(mode + found.rated * modes, seen.cells.cells.item(place, mode), own_score)

    fallen = [key for key, cause in named.items() if cause.observed < cause.expected]
    if fallen and direction <= 0 and (usual := baselines.usual_cells(found, fallen)):
        falls = -usual.scores()
        for place in _strongest(falls, _NEAR_THE_TOP * falls.max(initial=0), _MOST_CELLS):
            ids = usual.observation.coords[place].tolist()
            cells.append(_cause(usual, 2 * modes, place, ids, falls.item(place)))
        cells.sort(key=lambda cause: -cause.score)

    chosen, counts = [], [0] * modes
    for (mode, _), cause in sorted(named.items(), key=lambda item: -item[1].score):
        counts[mode] += 1
        chosen += [cause] * (counts[mode] <= _MOST_IDS)
    return chosen + cells[:_MOST_CELLS]


def _strongest(scores: np.ndarray, least: float, most: int) -> list[int]:
    return strongest(scores, float(least), most).tolist()


def _cause(found: Assessment, check: int, place: int, ids: list[int], score: float) -> Cause:
    measure, column = found.measure(check), found.bounds.item(check) + place
    unit = 1.0 if measure == "value" else found.level
    if measure == "partners":
        unit = found.observation.nnz - found.tallies.item(check, MARKED)
    observed, share = found.findings.item(OBSERVED, column), found.findings.item(SHARE, column)
    return Cause(ids, observed, share * unit, score, MEASURES.index(measure))
