"""Choosing the ids and cells to name for a score."""

from typing import NamedTuple

import numpy as np

from tensortide.anomalies.baselines import Assessment, Check, UsualTraffic
from tensortide.anomalies.layout import ANY, FLAG_SCORE, MEASURES
from tensortide.anomalies.profiles import DEVIANCE, SHARE
from tensortide.core.selection import largest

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


def name_causes(baselines: UsualTraffic, assessment: Assessment, direction: int) -> list[Cause]:
    """Ids and then cells, strongest first. `direction` is 1 or -1 for only rises or falls, or 0."""
    checks, modes = assessment.checks, len(assessment.observation.sums)
    scores = [assessment.scores(c) * (direction * c.verdict[DEVIANCE] >= 0) for c in checks]
    if len(assessment.pairs) and direction >= 0:
        scores[-1] = np.maximum(scores[-1], assessment.pairs)
    least = min(FLAG_SCORE, _NEAR_THE_TOP * max(part.max(initial=0) for part in scores)) or 1.0
    named: dict[tuple[int, int], Cause] = {}

    def name(check: Check, place: int, score: float) -> None:
        mode, row = check.mode or 0, check.rows[place].item()
        if (mode, row) not in named or named[mode, row].score < score:
            ids = [row if other == mode else ANY for other in range(modes)]
            named[mode, row] = _cause(assessment, check, place, ids, score)

    # With one mode besides time, a cell is an id.
    for check, part in zip(checks, scores, strict=True):
        if check.mode is not None or modes == 1:
            for place in _strongest(part, least, _MOST_IDS):
                name(check, place, part[place])

    cells: list[Cause] = []
    if modes > 1 and checks[-1].mode is None:
        check, own, slices = checks[-1], scores[-1], assessment.observation.cells.cells
        of_events = np.maximum(own, assessment.cell_scores())
        ranks = own * (of_events >= least)
        bar = min(least, _NEAR_THE_TOP * ranks.max(initial=0))
        for place in _strongest(ranks, bar, _MOST_CELLS):
            ids = check.rows[place].tolist()
            cells.append(_cause(assessment, check, place, ids, of_events[place]))
            # A cell that stands out by itself brings its ids along.
            if own[place] >= least and not named.keys() & set(enumerate(ids)):
                for of_ids in [c for c in checks[:-1] if c.measure == check.measure]:
                    name(of_ids, slices.item(place, of_ids.mode or 0), own[place])

    fallen = [key for key, cause in named.items() if cause.observed < cause.expected]
    if fallen and direction <= 0 and (usual := baselines.usual_cells(assessment, fallen)):
        falls = assessment.scores(usual) * (usual.verdict[DEVIANCE] < 0)
        for place in _strongest(falls, _NEAR_THE_TOP * falls.max(initial=0), _MOST_CELLS):
            cells.append(_cause(assessment, usual, place, usual.rows[place].tolist(), falls[place]))
        cells.sort(key=lambda cause: -cause.score)

    chosen, counts = [], [0] * modes
    for (mode, _), cause in sorted(named.items(), key=lambda item: -item[1].score):
        counts[mode] += 1
        chosen += [cause] * (counts[mode] <= _MOST_IDS)
    return chosen + cells[:_MOST_CELLS]


def _strongest(scores: np.ndarray, least: float, most: int) -> list[int]:
    strong = (scores >= max(least, 1e-300)).nonzero()[0]
    return (strong[largest(scores[strong], most)] if len(strong) > 1 else strong).tolist()


def _cause(assessment: Assessment, check: Check, place: int, ids: list[int], score: float) -> Cause:
    seen, level = assessment.observation, assessment.level
    unit = {"amount": level, "partners": seen.nnz - check.tally.marked, "value": 1.0}
    expected = check.verdict[SHARE, place] * unit[check.measure]
    return Cause(ids, check.amounts[place], expected, score, MEASURES.index(check.measure))
