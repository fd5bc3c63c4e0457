"""What was observed of a window's ids and cells, beside what was expected."""

from typing import NamedTuple

import numpy as np

from tensortide.anomalies.observation import Measure, Observation
from tensortide.anomalies.shares import Tally
from tensortide.anomalies.surprise import anscombe
from tensortide.core.selection import largest

# So many cells of the ids that fell most are searched for those that are missing.
_SEARCHED = 1000
_SPREADS_PER_MEDIAN = 1.48


class Evidence(NamedTuple):
    """For each of a mode's checked ids, or for each of some cells."""

    observed: np.ndarray
    expected: np.ndarray
    deviations: np.ndarray


def amount_evidence(tally: Tally, total: float, noise_floor: float) -> Evidence:
    """Each id's amount against its usual share of `total`."""
    expected = tally.shares * total
    deviations = (
        anscombe(tally.amounts, noise_floor) - anscombe(expected, noise_floor)
    ) / tally.spreads
    return Evidence(tally.amounts, expected, deviations)


def offsets(observation: Observation, mode: int, tally: Tally, cells: Evidence) -> np.ndarray:
    """How far each id's values lie to one side of the model's, on the scale of a single one."""
    return observation.sums(mode, cells.deviations) / np.sqrt(np.maximum(tally.amounts, 1))


def value_evidence(observation: Observation, mode: int, tally: Tally, cells: Evidence) -> Evidence:
    """Each id's mean value against the model's."""
    counts = np.maximum(tally.amounts, 1)
    observed, expected = (
        observation.sums(mode, cells.observed),
        observation.sums(mode, cells.expected),
    )
    spread = _SPREADS_PER_MEDIAN * np.median(np.abs(cells.deviations)) or 1.0
    return Evidence(
        observed / counts, expected / counts, offsets(observation, mode, tally, cells) / spread
    )


def with_absent_cells(
    observation: Observation, ids: list[Evidence], measure: Measure, total: float
) -> tuple[np.ndarray, Evidence]:
    """The window's cells and the likeliest of those it lacks, against a window of `total`."""
    assert observation.usual is not None
    each = int(_SEARCHED ** (1 / len(ids)))
    fallen = [largest(mode.expected - mode.observed, each) for mode in ids]
    absent = np.ones([len(rows) for rows in fallen], bool)
    places = np.empty((len(ids), len(observation.cells)), np.intp)
    for mode, rows in enumerate(fallen):
        place_of = np.full(len(observation.checked[mode]), -1)
        place_of[rows] = np.arange(len(rows))
        places[mode] = place_of[observation.cells[:, mode]]
    absent[tuple(places[:, places.min(axis=0) >= 0])] = False

    missing = np.zeros((absent.sum(), len(ids) + 1), np.uint32)
    for mode, chosen in enumerate(absent.nonzero()):
        missing[:, mode] = fallen[mode][chosen]
    cells = np.concatenate([observation.cells, missing])
    values = np.concatenate([observation.values, np.zeros(len(missing), observation.values.dtype)])
    expected = observation.usual.at(cells) * (
        total / observation.total if observation.total else 1.0
    )
    return cells, Evidence(values, expected, measure.residuals(values, expected))
