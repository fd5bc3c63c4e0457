"""The ends of a scale, such as 1 and 5 stars, which predictions must not pass.

The lowest or highest value so far is an end once several cells have had exactly that value. A
measurement's record is seldom repeated, so predictions of it stay free.
"""

from collections.abc import Callable

import numpy as np

from tensortide.state import State
from tensortide.state.mode_parts import records_naming
from tensortide.state.schema.model import EXTREME, EXTREME_CELLS

_CELLS_AT_AN_END = 5
_FEW_ENTRIES = 2**10
_ENDS = [(sign, EXTREME.at(end=end), EXTREME_CELLS.at(end=end)) for end, sign in enumerate((-1, 1))]


def at_extremes(
    values: np.ndarray, coords_of: Callable[[np.ndarray | slice], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Of sorted entries, the coords and values of all that `note_extremes` could want."""
    if len(values) <= _FEW_ENTRIES:
        return coords_of(np.s_[:]), values
    kept = []
    for extreme in values.min(), values.max():
        chosen = np.flatnonzero(values == extreme)
        if len(chosen) > 2 * _CELLS_AT_AN_END:
            changes = np.diff(coords_of(chosen)[:, :-1], axis=0, prepend=-1).any(axis=1)
            chosen = chosen[changes][: 2 * _CELLS_AT_AN_END]
        kept.append(chosen)
    chosen = np.concatenate(kept)
    return coords_of(chosen), values[chosen]


def note_extremes(state: State, coords: np.ndarray, values: np.ndarray) -> None:
    """Keep each extreme value, and the first few cells that had it, time aside."""
    for sign, extreme, cells_at in _ENDS:
        value, known = sign * float((sign * values).max()), extreme.get(state, -sign * np.inf)
        cells = cells_at.get(state).tolist() if value == known else []
        if sign * value >= sign * known and len(cells) < _CELLS_AT_AN_END:
            candidates = coords[values == value, :-1]
            cells = _with_new_cells(cells, candidates[np.lexsort(candidates.T[::-1])])
            extreme.set(state, value)
            cells_at.set(state, np.array(cells, np.int64))


def bounds(state: State) -> tuple[float, float]:
    """Infinite where there is no end. A single value is no scale."""
    lowest, highest = (extreme.get(state, None) for _, extreme, _ in _ENDS)
    if lowest == highest:
        return -np.inf, np.inf
    low, high = (
        extreme.get(state) if len(cells_at.get(state)) == _CELLS_AT_AN_END else sign * np.inf
        for sign, extreme, cells_at in _ENDS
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


def erase_extremes(state: State, mode: int, rows: np.ndarray) -> None:
    """Forget the cells of these rows. The end of a scale stays one, but their own record goes."""
    for _, extreme, cells_at in _ENDS:
        if extreme.exists(state) and len(places := records_naming(state, cells_at, mode, rows)):
            cells = cells_at.get(state).copy()
            cells[places] = -1
            cells_at.set(
                state, cells if len(cells) == _CELLS_AT_AN_END else np.delete(cells, places, 0)
            )
            if not len(cells_at.get(state)):
                extreme.remove(state)
