"""The profiles of cells, in a table of bounded size that forgets the lightest.

A cell can only be in the one set of rows that its hash picks, so a state needs no index beside it.
"""

import numpy as np

from tensortide.anomalies.layout import ANY
from tensortide.anomalies.profiles import AMOUNT, CELL_FIELDS, Rules, aged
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
    state: State, coords: np.ndarray, amounts: np.ndarray, rows: np.ndarray, rules: Rules
) -> Table:
    """Give rows to the cells that have an amount and for which `find` gave -1, and renew those
    that move. The caller must write and mark the new profiles, in the table that is returned."""
    new, stored = _without_rows(amounts, rows), CELL_KEYS.find(state)
    if stored and not len(new):
        return CELL_PROFILES.get(state)
    (keys, profiles), count = remembered(state, coords.shape[1]), CELL_COUNT.get(state, 0)
    size = min(1 << (2 * (count + len(new)) - 1).bit_length(), _MOST_CELLS)
    if size > len(keys) or not stored:
        used = keys[:, 0] != ANY
        held = keys[used].astype(np.int64), profiles[used]
        keys, profiles = _empty(max(size, len(keys)), coords.shape[1])
        moved = np.full(len(held[0]), -1)
        _insert(keys, profiles, held[0], np.arange(len(moved)), moved, rules)
        profiles[moved] = held[1]
        CELL_KEYS.set(state, stored := Table.of(keys))
        CELL_PROFILES.set(state, Table.of(profiles))
        rows[:] = find(keys, coords)
    CELL_COUNT.set(state, count + _insert(keys, profiles, coords, new, rows, rules))
    stored.mark(rows.take(new))
    return CELL_PROFILES.get(state)


def _empty(size: int, modes: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((size, modes), ANY, np.int32), np.zeros((size, CELL_FIELDS), np.float32)


@inlined
def _first_row(coords: np.ndarray, i: int, size: int) -> int:
    mixed = np.uint64(0)
    for mode in range(coords.shape[1]):
        mixed ^= (mixed >> np.uint64(29)) ^ np.uint64(coords[i, mode])
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mixed >> np.uint64(32)) * _SET & (size - 1)  # type: ignore[return-value]


@kernel
def find(keys: np.ndarray, coords: np.ndarray) -> np.ndarray:
    """Each cell's row, or -1."""
    rows = np.empty(len(coords), np.int64)
    for i in range(len(coords)):
        first, rows[i] = _first_row(coords, i, len(keys)), -1
        for row in range(first, first + _SET):
            mode = 0
            while mode < keys.shape[1] and keys[row, mode] == coords[i, mode]:
                mode += 1
            if mode == keys.shape[1]:
                rows[i] = row
                break
    return rows


@kernel
def new_pairs(
    keys: np.ndarray, profiles: np.ndarray, coords: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """The places of the cells that have had nothing, of ids below `known` in each mode."""
    places, count = find(keys, coords), 0
    for i in range(len(coords)):
        is_new = places[i] < 0 or profiles[places[i], AMOUNT] == 0
        for mode in range(len(known)):
            is_new = is_new and coords[i, mode] < known[mode]
        places[count], count = i, count + is_new
    return places[:count]


@kernel
def _without_rows(amounts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    places, count = np.empty(len(rows), np.int64), 0
    for i in range(len(rows)):
        places[count], count = i, count + (rows[i] < 0 and amounts[i] > 0)
    return places[:count]


@inlined
def _set_taken(keys: np.ndarray, row: int, is_taken: bool) -> None:
    """The window's own cells must not make way, so for a moment their keys lie below `ANY`."""
    if row >= 0 and (keys[row, 0] < ANY) != is_taken:
        keys[row, 0] = ANY - 1 - keys[row, 0]


@kernel
def _insert(
    keys: np.ndarray,
    profiles: np.ndarray,
    coords: np.ndarray,
    new: np.ndarray,
    rows: np.ndarray,
    rules: Rules,
) -> int:
    """Fill in the rows of the `new` cells. Returns how many free ones that took."""
    filled = 0
    for row in rows:
        _set_taken(keys, row, True)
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
                if not (keys[row, 0] < ANY or run) and kept * profiles[row, AMOUNT] < least:
                    chosen, least = row, kept * profiles[row, AMOUNT]
        for mode in range(keys.shape[1]):
            keys[chosen, mode] = coords[i, mode]
        for field in range(CELL_FIELDS):
            profiles[chosen, field] = 0
        rows[i] = chosen
        _set_taken(keys, chosen, True)
    for row in rows:
        _set_taken(keys, row, False)
    return filled
