"""The profiles of cells, in a table of bounded size that forgets the lightest.

A cell can only be in the one set of rows that its hash picks, so a state needs no index beside it.
"""

import numpy as np

from tensortide.anomalies.layout import ANY
from tensortide.anomalies.profiles import AMOUNT, FIELDS, Rules, fading, is_in_run
from tensortide.kernels.jit import inlined, kernel
from tensortide.state import State
from tensortide.state.schema.anomalies import CELL_COUNT, CELL_KEYS, CELL_PROFILES
from tensortide.state.table import Table

_SET = 16
_MOST_CELLS = 2**18


def remembered(state: State, modes: int) -> tuple[np.ndarray, np.ndarray]:
    """The keys and the profiles."""
    if (keys := CELL_KEYS.find(state)) is None:
        return _empty(_SET, modes)
    return keys.data, CELL_PROFILES.get(state).data


def remember(state: State, coords: np.ndarray, rules: Rules) -> np.ndarray:
    """A row for each of some distinct cells. The caller must write and mark its profile."""
    keys, profiles = remembered(state, coords.shape[1])
    rows, count = find(keys, coords), CELL_COUNT.get(state, 0)
    if not (missing := np.count_nonzero(rows < 0)):
        return rows
    size = min(1 << (2 * (count + int(missing)) - 1).bit_length(), _MOST_CELLS)
    if size > len(keys) or not count:
        used = keys[:, 0] != ANY
        held = keys[used].astype(np.int64), profiles[used]
        keys, profiles = _empty(max(size, len(keys)), coords.shape[1])
        moved = np.full(len(held[0]), -1)
        _insert(keys, profiles, held[0], moved, rules)
        profiles[moved] = held[1]
        CELL_KEYS.set(state, Table.of(keys))
        CELL_PROFILES.set(state, Table.of(profiles))
        rows = find(keys, coords)
    new = rows < 0
    CELL_COUNT.set(state, count + _insert(keys, profiles, coords, rows, rules))
    CELL_KEYS.get(state).mark(rows[new])
    return rows


def _empty(size: int, modes: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((size, modes), ANY, np.int32), np.zeros((size, FIELDS), np.float32)


@inlined
def _first_row(cell: np.ndarray, size: int) -> int:
    mixed = np.uint64(0)
    for row in cell:
        mixed = (mixed ^ (mixed >> np.uint64(29)) ^ np.uint64(row)) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mixed >> np.uint64(32)) * _SET & (size - 1)  # type: ignore[return-value]


@kernel
def find(keys: np.ndarray, coords: np.ndarray) -> np.ndarray:
    """Each cell's row, or -1."""
    rows = np.full(len(coords), -1)
    for i in range(len(coords)):
        first = _first_row(coords[i], len(keys))
        for row in range(first, first + _SET):
            mode = 0
            while mode < keys.shape[1] and keys[row, mode] == coords[i, mode]:
                mode += 1
            if mode == keys.shape[1]:
                rows[i] = row
                break
    return rows


@kernel
def _insert(
    keys: np.ndarray, profiles: np.ndarray, coords: np.ndarray, rows: np.ndarray, rules: Rules
) -> int:
    """Fill in the rows that are -1. Returns how many free ones that took."""
    taken, filled = np.zeros(len(keys), np.bool_), 0
    for row in rows:
        if row >= 0:
            taken[row] = True
    for i in range(len(coords)):
        if rows[i] >= 0:
            continue
        first = _first_row(coords[i], len(keys))
        chosen, least = first, np.inf
        for row in range(first, first + _SET):
            if keys[row, 0] == ANY:
                chosen, filled = row, filled + 1
                break
            if not taken[row] and not is_in_run(profiles[row], rules):
                weight = fading(profiles[row], rules) * profiles[row, AMOUNT]
                if weight < least:
                    chosen, least = row, weight
        for mode in range(keys.shape[1]):
            keys[chosen, mode] = coords[i, mode]
        profiles[chosen], rows[i], taken[chosen] = 0, chosen, True
    return filled
