"""Writing the histories that `state.history` describes.

Room that a row has left is kept in a list for its size: `free` has the first place of each list,
or -1, and the second column of that place has the next.
"""

import numpy as np

from tensortide.kernels.jit import inlined, kernel
from tensortide.state.history import (
    CAPACITY,
    COUNT,
    KINDS,
    LAST,
    LENGTH,
    MERGED,
    NO_PARTNER,
    RECENT,
    RECENT_HALF_LIFE,
    SIZES,
    START,
    VALUE,
)

_SPREAD = np.uint64(0x9E3779B97F4A7C15)


@inlined
def age(stamp: int, newest: int) -> int:
    return (newest - stamp) & 0xFFFFFFFF


@inlined
def _copy(target: np.ndarray, i: int, source: np.ndarray, j: int) -> None:
    for column in range(source.shape[1]):
        target[i, column] = source[j, column]


@inlined
def _agree(left: np.ndarray, i: int, right: np.ndarray, j: int, columns: int) -> bool:
    same = True
    for column in range(columns):
        same &= left[i, column] == right[j, column]
    return same


@inlined
def _absorb(entries: np.ndarray, numbers: np.ndarray, i: int, j: int, p: int, newest: int) -> None:
    """Add entry j to entry i. `numbers` is `entries` as float32, and p the number of partners."""
    newer, older = i, j
    gap = age(entries[j, p + LAST], newest) - age(entries[i, p + LAST], newest)
    if gap < 0:
        newer, older = j, i
    faded = numbers[older, p + RECENT] * np.exp2(-abs(gap) / RECENT_HALF_LIFE)
    numbers[i, p + RECENT] = numbers[newer, p + RECENT] + faded
    entries[i, p + LAST] = entries[newer, p + LAST]
    numbers[i, p + COUNT] += numbers[j, p + COUNT]
    numbers[i, p + VALUE] += numbers[j, p + VALUE]
    for column in range(p + KINDS, entries.shape[1]):
        entries[i, column] |= entries[j, column]


@kernel
def merge(
    table: np.ndarray,
    slots: np.ndarray,
    new: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    partners: int,
    newest: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each slot's entries followed by new[start:stop], with each partner once, in its last place.

    Returns their bounds and the entries.
    """
    total = longest = 0
    for i in range(len(slots)):
        length = slots[i, LENGTH] + stops[i] - starts[i]
        total, longest = total + length, max(longest, length)
    out, bounds = np.empty((total, new.shape[1]), np.int32), np.empty(len(slots) + 1, np.int64)
    numbers, found = out.view(np.float32), np.empty(8 * longest, np.int64)
    # From the back, so that an entry's last place is the first that is met.
    bounds[-1] = place = total
    for i in range(len(slots) - 1, -1, -1):
        stored, bits = slots[i, LENGTH], 1
        length = stored + stops[i] - starts[i]
        while 1 << bits < 4 * length:
            bits += 1
        found[: 1 << bits] = -1
        for j in range(length - 1, -1, -1):
            if j < stored:
                _copy(out, place - 1, table, slots[i, START] + j)
            else:
                _copy(out, place - 1, new, starts[i] + j - stored)
            key = np.uint64(0)
            for column in range(partners):
                key = (key + np.uint64(out[place - 1, column])) * _SPREAD
            at = np.int64(key >> np.uint64(64 - bits))
            while found[at] >= 0 and not _agree(out, found[at], out, place - 1, partners):
                at = (at + 1) & ((1 << bits) - 1)
            if found[at] >= 0:
                _absorb(out, numbers, found[at], place - 1, partners, newest)
            else:
                found[at] = place = place - 1
        bounds[i] = place
    return bounds - place, out[place:]


@kernel
def reserve(
    table: np.ndarray, slots: np.ndarray, free: np.ndarray, rows: np.ndarray, needs: np.ndarray
) -> tuple[np.ndarray, int]:
    """A start and a capacity for each row's need, and the size that the table then must have."""
    rooms, size = np.empty((len(rows), 2), np.int64), len(table)
    for i, row in enumerate(rows):
        start, capacity = slots[row, START], slots[row, CAPACITY]
        if needs[i] > capacity:
            kind = np.searchsorted(SIZES, needs[i])
            start, capacity = free[kind], SIZES[kind]
            if start < 0:
                start, size = size, size + capacity
            else:
                free[kind] = table[start, 1]
        rooms[i, 0], rooms[i, 1] = start, capacity
    return rooms, size


@inlined
def _clear(table: np.ndarray, start: int, stop: int, partners: int) -> None:
    for place in range(start, stop):
        for column in range(table.shape[1]):
            table[place, column] = NO_PARTNER if column < partners else 0


@kernel
def write(
    table: np.ndarray,
    slots: np.ndarray,
    free: np.ndarray,
    rows: np.ndarray,
    rooms: np.ndarray,
    entries: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    replacing: bool,
    partners: int,
) -> np.ndarray:
    """Append entries[start:stop] to each row's, or replace them, in the rooms from `reserve`.

    Returns two ranges for each row, as starts and stops, outside which nothing has changed.
    """
    changed = np.zeros((2 * len(rows), 2), np.int64)
    for i, row in enumerate(rows):
        old, old_length, old_capacity = slots[row, START], slots[row, LENGTH], slots[row, CAPACITY]
        start, capacity = rooms[i, 0], rooms[i, 1]
        kept = 0 if replacing else old_length
        length, is_moved = kept + stops[i] - starts[i], capacity != old_capacity
        same = 0 if is_moved else kept
        if is_moved:
            for j in range(kept):
                _copy(table, start + j, table, old + j)
        elif replacing:
            while same < min(length, old_length) and _agree(
                table, start + same, entries, starts[i] + same, table.shape[1]
            ):
                same += 1
        for j in range(max(same, kept), length):
            _copy(table, start + j, entries, starts[i] + j - kept)
        end = capacity if is_moved else max(length, old_length)
        _clear(table, start + length, start + end, partners)
        changed[2 * i, 0], changed[2 * i, 1] = start + same, start + end
        if is_moved and old_capacity:
            kind = np.searchsorted(SIZES, old_capacity)
            _clear(table, old, old + old_length, partners)
            table[old, 1], free[kind] = free[kind], old
            changed[2 * i + 1, 0], changed[2 * i + 1, 1] = old, old + max(old_length, 1)
        slots[row, START], slots[row, LENGTH], slots[row, CAPACITY] = start, length, capacity
        if replacing:
            slots[row, MERGED] = length
    return changed


@kernel
def add_activity(
    table: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    stamps: np.ndarray,
    weights: np.ndarray,
    half_lives: np.ndarray,
    newest: int,
) -> None:
    """A row of `table` has its counts as float32, faded to its last window, and then the stamps of
    its last window and its first. Row i gets the cells from starts[i] to stops[i]."""
    counts, last, first = table.view(np.float32), len(half_lives), len(half_lives) + 1
    for i, row in enumerate(rows):
        weight = 0.0
        for j in range(starts[i], stops[i]):
            weight += weights[j]
            if j + 1 < stops[i] and stamps[j + 1] == stamps[j]:
                continue
            if counts[row, last - 1] == 0:
                table[row, last] = table[row, first] = stamps[j]
            gap = age(table[row, last], newest) - age(stamps[j], newest)
            for h, half_life in enumerate(half_lives):
                fading = np.exp2(max(-abs(gap) / half_life, -60.0))
                old = counts[row, h]
                counts[row, h] = old * fading + weight if gap > 0 else old + weight * fading
            if gap > 0:
                table[row, last] = stamps[j]
            if age(stamps[j], newest) > age(table[row, first], newest):
                table[row, first] = stamps[j]
            weight = 0.0
