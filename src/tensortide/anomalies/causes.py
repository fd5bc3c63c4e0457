"""Choosing the ids and cells to name for a score."""

import numpy as np

from tensortide.anomalies.evidence import Evidence
from tensortide.anomalies.layout import ANY
from tensortide.core.selection import largest

_MOST_IDS = 10
_MOST_CELLS = 5
# A cause needs this much of the strength of the strongest in its mode, or among the cells.
_LEAST_STRENGTH = 0.5
# An id also needs so many standard deviations or, failing all, this much of the strongest id's.
_BEYOND_NOISE = 3.5
_NEAR_THE_TOP = 0.7
# When some ids take more of a total, the rest get less through no doing of theirs, and vice versa.
_DISPLACED = 0.6


def name_causes(
    checked: list[np.ndarray],
    ids: list[Evidence],
    searched: tuple[np.ndarray, Evidence] | None,
    direction: int,
    cells_stand_out: bool,
) -> list[list[float]]:
    """Rows for the causes table. `direction` is 1 or -1 to name only rises or falls, else 0.

    The model fits some cells badly in every window. So cells that stand out bring their ids
    along, but otherwise only cells of ids that stand out are named.
    """
    strengths = _id_strengths(ids, direction)
    top = max(mode.max() for mode in strengths)
    least = (
        _BEYOND_NOISE if searched and cells_stand_out else min(_BEYOND_NOISE, _NEAR_THE_TOP * top)
    )
    for mode in strengths:
        mode[mode < least] = 0

    cell_causes = []
    if searched:
        cells, evidence = searched
        strength = _strengths(evidence, direction)
        if not cells_stand_out:
            strength *= sum(mode[cells[:, n]] for n, mode in enumerate(strengths)) > 0
        chosen = _strongest(strength, _MOST_CELLS)
        for cell in chosen:
            rows = [known[i] for known, i in zip(checked, cells[cell], strict=False)]
            cell_causes.append([*rows, evidence.observed[cell], evidence.expected[cell]])
        for n, mode in enumerate(strengths if cells_stand_out else []):
            brought = max(mode.max(), _BEYOND_NOISE) * strength[chosen] / strength.max()
            np.maximum.at(mode, cells[chosen, n], brought)

    id_causes = []
    named = [
        (-mode[i], n, i) for n, mode in enumerate(strengths) for i in _strongest(mode, _MOST_IDS)
    ]
    for _, n, i in sorted(named):
        rows = [checked[n][i] if other == n else ANY for other in range(len(ids))]
        id_causes.append([*rows, ids[n].observed[i], ids[n].expected[i]])
    # With one mode besides time, a cell is an id.
    return id_causes + cell_causes if len(ids) > 1 else id_causes


def _id_strengths(ids: list[Evidence], direction: int) -> list[np.ndarray]:
    if direction:
        return [_strengths(mode, direction) for mode in ids]
    rise, fall = (max((sign * mode.deviations).max() for mode in ids) for sign in (1, -1))
    sign = 1 if rise >= fall else -1
    return [np.maximum(sign * m.deviations, -sign * _DISPLACED * m.deviations) for m in ids]


def _strengths(evidence: Evidence, direction: int) -> np.ndarray:
    deviations = evidence.deviations
    return np.maximum(direction * deviations, 0) if direction else np.abs(deviations)


def _strongest(strengths: np.ndarray, most: int) -> np.ndarray:
    strong = np.flatnonzero(strengths > _LEAST_STRENGTH * strengths.max())
    return strong[largest(strengths[strong], most)]
