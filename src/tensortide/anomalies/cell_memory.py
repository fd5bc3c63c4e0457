"""The profiles of cells, in a table of bounded size that forgets the lightest.

A cell can only be in the one set of rows that its hash picks, so a state needs no index beside it.
"""

import numpy as np

from tensortide.anomalies.layout import ANY
from tensortide.anomalies.profiles import AMOUNT, FIELDS, Rules, aged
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


def remember(
    state: State, coords: np.ndarray, wanted: np.ndarray, rows: np.ndarray, rules: Rules
) -> None:
    """Give rows to the `wanted` cells for which `find` gave -1, and renew those that move. The
    caller must write and mark the new profiles."""
    new = (wanted & (rows < 0)).nonzero()[0]
    if not len(new) and CELL_KEYS.find(state):
        return
    (keys, profiles), count = remembered(state, coords.shape[1]), CELL_COUNT.get(state, 0)
    size = min(1 << (2 * (count + len(new)) - 1).bit_length(), _MOST_CELLS)
    if size > len(keys) or not CELL_KEYS.find(state):
        used = keys[:, 0] != ANY
        held = keys[used].astype(np.int64), profiles[used]
        keys, profiles = _empty(max(size, len(keys)), coords.shape[1])
        moved = np.full(len(held[0]), -1)
        _insert(
            keys, profiles, held[0], np.arange(len(moved)), moved, rules, np.zeros(len(keys), bool)
        )
        profiles[moved] = held[1]
        CELL_KEYS.set(state, Table.of(keys))
        CELL_PROFILES.set(state, Table.of(profiles))
        rows[:] = find(keys, coords)
    count += _insert(keys, profiles, coords, new, rows, rules, np.zeros(len(keys), bool))
    CELL_COUNT.set(state, count)
    CELL_KEYS.get(state).mark(rows.take(new))


def find(keys: np.ndarray, coords: np.ndarray) -> np.ndarray:
    """Each cell's row, or -1."""
    rows = np.empty(len(coords), np.int64)
    _find(keys, coords, rows)
    return rows


def _empty(size: int, modes: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((size, modes), ANY, np.int32), np.zeros((size, FIELDS), np.float32)


@inlined
def _first_row(coords: np.ndarray, i: int, size: int) -> int:
    mixed = np.uint64(0)
    for mode in range(coords.shape[1]):
        mixed ^= (mixed >> np.uint64(29)) ^ np.uint64(coords[i, mode])
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mixed >> np.uint64(32)) * _SET & (size - 1)  # type: ignore[return-value]


@kernel
def _find(keys: np.ndarray, coords: np.ndarray, rows: np.ndarray) -> None:
    for i in range(len(coords)):
        first, rows[i] = _first_row(coords, i, len(keys)), -1
        for row in range(first, first + _SET):
            mode = 0
            while mode < keys.shape[1] and keys[row, mode] == coords[i, mode]:
                mode += 1
            if mode == keys.shape[1]:
                rows[i] = row
                break


@kernel
def _insert(
    keys: np.ndarray,
    profiles: np.ndarray,
    coords: np.ndarray,
    new: np.ndarray,
    rows: np.ndarray,
    rules: Rules,
    taken: np.ndarray,
) -> int:
    """Fill in the rows of the `new` cells. Returns how many free ones that took."""
    filled = 0
    for row in rows:
        if row >= 0:
            taken[row] = True
    for i in new:
        first = _first_row(coords, i, len(keys))
        chosen, least = -1, np.inf
        for row in range(first + _SET - 1, first - 1, -1):
            chosen = row if keys[row, 0] == ANY else chosen
        if chosen >= 0:
            filled += 1
        else:
            chosen = first
            for row in range(first, first + _SET):
                kept, run = aged(profiles, row, 0, rules)
                if not (taken[row] or run) and kept * profiles[row, AMOUNT] < least:
                    chosen, least = row, kept * profiles[row, AMOUNT]
        for mode in range(keys.shape[1]):
            keys[chosen, mode] = coords[i, mode]
        for field in range(FIELDS):
            profiles[chosen, field] = 0
        rows[i], taken[chosen] = chosen, True
    return filled
