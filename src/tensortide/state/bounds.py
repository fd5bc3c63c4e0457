"""The ends of a scale, such as 1 and 5 stars, which predictions must not pass.

The lowest or highest value so far is an end once several cells have had exactly that value. A
measurement's record is seldom repeated, so predictions of it stay free.
"""

import numpy as np

from tensortide.state import State

_CELLS_AT_AN_END = 5
_SIGNS = {"low": -1, "high": 1}


def note_extremes(state: State, coords: np.ndarray, values: np.ndarray) -> None:
    """Keep each extreme value, and the first few cells that had it, time aside."""
    extremes = dict(state.meta.get("extremes", {}))
    for end, sign in _SIGNS.items():
        value = sign * float((sign * values).max())
        known = extremes.get(end)
        if known is None or sign * value > sign * known["value"]:
            known = {"value": value, "cells": []}
        if value == known["value"] and len(known["cells"]) < _CELLS_AT_AN_END:
            cells = _with_new_cells(known["cells"], coords[values == value, :-1])
            extremes[end] = {"value": value, "cells": cells}
    state.meta["extremes"] = extremes


def bounds(state: State) -> tuple[float, float]:
    """Infinite where there is no end. A single value is no scale."""
    extremes = state.meta.get("extremes")
    if not extremes or extremes["low"]["value"] == extremes["high"]["value"]:
        return -np.inf, np.inf
    low, high = (
        extremes[end]["value"] if len(extremes[end]["cells"]) == _CELLS_AT_AN_END else sign * np.inf
        for end, sign in _SIGNS.items()
    )
    return low, high


def _with_new_cells(known: list[list[int]], candidates: np.ndarray) -> list[list[int]]:
    cells = list(known)
    for cell in known:
        candidates = candidates[(candidates != cell).any(axis=1)]
    while len(candidates) and len(cells) < _CELLS_AT_AN_END:
        cells.append(candidates[0].tolist())
        candidates = candidates[(candidates != candidates[0]).any(axis=1)]
    return cells
