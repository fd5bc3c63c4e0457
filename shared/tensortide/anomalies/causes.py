"""Naming the ids and cells behind a score."""

from typing import NamedTuple

import numpy as np

from tensortide.anomalies.layout import ANY
from tensortide.anomalies.shares import Tally
from tensortide.anomalies.sighting import Measure, Sighting
from tensortide.anomalies.surprise import root

_MOST_IDS = 8
_MOST_CELLS = 5
# A cause needs this much of the strength of the strongest in its mode, or among the cells.
_LEAST_STRENGTH = 0.5
# An id also needs so many standard deviations, or this much of the strongest in any mode.
_BEYOND_NOISE = 3.5
_NEAR_THE_TOP = 0.7
# How many cells of the ids that fell most are searched for those that are missing.
_SEARCHED = 1000


class Evidence(NamedTuple):
    """For each of a mode's checked ids, or for each of some cells."""

    observed: np.ndarray
    expected: np.ndarray
    deviations: np.ndarray


def amount_evidence(tally: Tally, total: float, grain: float) -> Evidence:
    """Each id's amount against its usual share of `total`."""
    expected = tally.shares * total
    deviations = (root(tally.amounts, grain) - root(expected, grain)) / tally.spreads
    return Evidence(tally.amounts, expected, deviations)


def offsets(seen: Sighting, mode: int, tally: Tally, cells: Evidence) -> np.ndarray:
    """How far each id's values lie to one side of the model's, in the noise of a single one."""
    return seen.sums(mode, cells.deviations) / np.sqrt(np.maximum(tally.amounts, 1))


def value_evidence(seen: Sighting, mode: int, tally: Tally, cells: Evidence) -> Evidence:
    """Each id's mean value against the model's."""
    counts = np.maximum(tally.amounts, 1)
    observed, expected = seen.sums(mode, cells.observed), seen.sums(mode, cells.expected)
    deviations = offsets(seen, mode, tally, cells) / (
        np.median(np.abs(cells.deviations)) * 1.5 or 1.0
    )
    return Evidence(observed / counts, expected / counts, deviations)


def with_absent_cells(
    seen: Sighting, ids: list[Evidence], measure: Measure, total: float
) -> tuple[np.ndarray, Evidence]:
    """The window's cells and the likeliest of those it lacks, against a window of `total`."""
    assert seen.usual is not None
    each = int(_SEARCHED ** (1 / len(ids)))
    fallen = [_largest(mode.expected - mode.observed, each) for mode in ids]
    absent = np.ones([len(rows) for rows in fallen], bool)
    places = np.empty((len(ids), len(seen.cells)), np.intp)
    for mode, rows in enumerate(fallen):
        place_of = np.full(len(seen.checked[mode]), -1)
        place_of[rows] = np.arange(len(rows))
        places[mode] = place_of[seen.cells[:, mode]]
    absent[tuple(places[:, places.min(axis=0) >= 0])] = False

    missing = np.zeros((absent.sum(), len(ids) + 1), np.uint32)
    for mode, chosen in enumerate(absent.nonzero()):
        missing[:, mode] = fallen[mode][chosen]
    cells = np.concatenate([seen.cells, missing])
    values = np.concatenate([seen.values, np.zeros(len(missing), seen.values.dtype)])
    expected = seen.usual.at(cells) * (total / seen.total if seen.total else 1.0)
    return cells, Evidence(values, expected, measure.residuals(values, expected))


def name_causes(
    checked: list[np.ndarray],
    ids: list[Evidence],
    cells: tuple[np.ndarray, Evidence] | None,
    direction: int,
    cells_stand_out: bool,
) -> np.ndarray:
    """Rows for the causes table. `direction` is 1 or -1 to name only rises or falls, else 0.

    The model fits some cells badly in every window. So cells that stand out bring their ids
    along, but otherwise only cells of ids that stand out are named.
    """
    strengths = [_strengths(mode, direction) for mode in ids]
    top = max(mode.max() for mode in strengths)
    for mode in strengths:
        mode[mode < min(_BEYOND_NOISE, _NEAR_THE_TOP * top)] = 0

    cell_causes = []
    if cells:
        indices, evidence = cells
        strength = _strengths(evidence, direction)
        if not cells_stand_out:
            strength *= sum(mode[indices[:, n]] for n, mode in enumerate(strengths)) > 0
        for cell in _strongest(strength, _MOST_CELLS):
            rows = [checked[n][indices[cell, n]] for n in range(len(ids))]
            cell_causes.append([*rows, evidence.observed[cell], evidence.expected[cell]])
            for n, mode in enumerate(strengths if cells_stand_out else []):
                mode[indices[cell, n]] = max(
                    mode[indices[cell, n]], top * strength[cell] / strength.max()
                )

    ranked = sorted(
        (-mode[i], n, i) for n, mode in enumerate(strengths) for i in _strongest(mode, _MOST_IDS)
    )
    id_causes = [
        [
            *[ANY] * n,
            checked[n][i],
            *[ANY] * (len(ids) - 1 - n),
            ids[n].observed[i],
            ids[n].expected[i],
        ]
        for _, n, i in ranked
    ]
    # With one mode besides time, a cell is an id.
    return np.array(id_causes + cell_causes if len(ids) > 1 else id_causes, np.float64)


def _strengths(evidence: Evidence, direction: int) -> np.ndarray:
    deviations = evidence.deviations
    return np.maximum(direction * deviations, 0) if direction else np.abs(deviations)


def _strongest(strengths: np.ndarray, most: int) -> list[int]:
    strong = np.flatnonzero(strengths > _LEAST_STRENGTH * strengths.max())
    return strong[_largest(strengths[strong], most)].tolist()


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Their places, largest first."""
    places = (
        np.arange(len(values)) if len(values) <= count else (-values).argpartition(count)[:count]
    )
    return places[(-values[places]).argsort(kind="stable")]
