"""Writing the histories that `state.history` describes.

Room that a row has left is kept in a list for its size: `free` has the first place of each list,
or -1, and the second column of that place has the next.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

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
_MOST_TOLD_APART = 1023


@inlined
def age(stamp: int, newest: int) -> int:
    return (newest - stamp) & 0xFFFFFFFF


@intrinsic
def _move(_: Any, target: Any, i: Any, source: Any, j: Any, count: Any) -> Any:
    """target[i : i + count] = source[j : j + count], for C-contiguous int32 matrices, as one call
    of memmove. numba's own assignment goes number by number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, origin = (
            context.make_array(signature.args[k])(context, builder, args[k]) for k in (0, 2)
        )
        columns = builder.extract_value(to.shape, 1)
        addresses = (
            builder.gep(array.data, [builder.mul(row, columns)])
            for array, row in ((to, args[1]), (origin, args[3]))
        )
        cgutils.raw_memmove(builder, *addresses, builder.mul(args[4], columns), 4)

    return types.none(target, types.int64, source, types.int64, types.int64), emit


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
def choose(
    slots: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    share: float,
    most: int,
    row_cost: int,
    work: float,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Of rows that get the entries from starts to stops: those to solve, those to merge, and how
    many entries `merge` then handles.

    A row is due once it has grown by `share` since it was merged. It costs `row_cost` and up to
    `most` entries, and if that adds up to more than `work`, those that have grown most go first.
    """
    is_due, is_merged = np.empty(len(slots), np.bool_), np.empty(len(slots), np.bool_)
    costs, least = np.zeros(_MOST_TOLD_APART + 1, np.int64), _MOST_TOLD_APART
    for i in range(len(slots)):
        length = slots[i, LENGTH] + stops[i] - starts[i]
        is_due[i] = length - slots[i, MERGED] >= share * slots[i, MERGED]
        if is_due[i]:
            costs[min(length - slots[i, MERGED], _MOST_TOLD_APART)] += min(length, most) + row_cost
    while least > 0 and costs[least] <= work:
        work -= costs[least]
        least -= 1
    size = 0
    for i in range(len(slots)):
        length = slots[i, LENGTH] + stops[i] - starts[i]
        growth = min(length - slots[i, MERGED], _MOST_TOLD_APART)
        if is_due[i] and growth == least:
            work -= min(length, most) + row_cost
        is_due[i] &= growth > least or (growth == least and work >= 0)
        # Merging may free enough room, which is how a history of repeats levels off.
        is_merged[i] = is_due[i] or length > max(slots[i, CAPACITY], 1)
        size += length if is_merged[i] else stops[i] - starts[i]
    return is_due, is_merged, size


@kernel
def merge(
    table: np.ndarray,
    slots: np.ndarray,
    is_merged: np.ndarray,
    new: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    partners: int,
    newest: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each slot new[start:stop] or, if it `is_merged`, its entries followed by those, with each
    partner once, in its last place. Returns the starts, the stops and the entries."""
    total = longest = 0
    for i in range(len(slots)):
        length = slots[i, LENGTH] * is_merged[i] + stops[i] - starts[i]
        total, longest = total + length, max(longest, length)
    out, bounds = np.empty((total, new.shape[1]), np.int32), np.empty(len(slots) + 1, np.int64)
    numbers, found = out.view(np.float32), np.empty(16 * longest + 2, np.int32)
    bounds[0] = end = 0
    for i in range(len(slots)):
        first, stored = end, slots[i, LENGTH] * is_merged[i]
        _move(out, first, table, slots[i, START], stored)
        _move(out, first + stored, new, starts[i], stops[i] - starts[i])
        end = first + stored + stops[i] - starts[i]
        if is_merged[i] and end - first > 1:
            end = _merge_in_place(out, numbers, first, end, found, partners, newest)
        bounds[i + 1] = end
    return bounds[:-1], bounds[1:], out[:end]


@inlined
def _merge_in_place(
    entries: np.ndarray,
    numbers: np.ndarray,
    first: int,
    end: int,
    found: np.ndarray,
    partners: int,
    newest: int,
) -> int:
    """Returns the new end. `found` is room for a hash table."""
    bits, has_repeats = 1, False
    while 1 << bits < 8 * (end - first):
        bits += 1
    for place in range(np.uint64(1 << bits)):
        found[place] = -1
    # From the back, so that an entry's last place is the first that is met.
    for j in range(end - 1, first - 1, -1):
        key = np.uint64(entries[j, 0]) * _SPREAD
        for column in range(1, partners):
            key = (key + np.uint64(entries[j, column])) * _SPREAD
        at = key >> np.uint64(64 - bits)
        while found[at] >= 0 and not _agree(entries, first + found[at], entries, j, partners):
            at = (at + np.uint64(1)) & np.uint64((1 << bits) - 1)
        if found[at] < 0:
            found[at] = j - first
        else:
            _absorb(entries, numbers, first + found[at], j, partners, newest)
            entries[j, 0], has_repeats = NO_PARTNER, True
    if not has_repeats:
        return end
    kept, run = first, 0
    for j in range(first, end + 1):
        if j < end and entries[j, 0] != NO_PARTNER:
            run += 1
        elif run:
            _move(entries, kept, entries, j - run, run)
            kept += run
            run = 0
    return kept


@inlined
def _clear(table: np.ndarray, start: int, stop: int, partners: int) -> None:
    if start < stop:
        for column in range(table.shape[1]):
            table[start, column] = NO_PARTNER if column < partners else 0
    done = 1
    while done < stop - start:
        _move(table, start + done, table, start, min(done, stop - start - done))
        done *= 2


@kernel
def reserve(
    table: np.ndarray,
    slots: np.ndarray,
    free: np.ndarray,
    is_merged: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    partners: int,
) -> tuple[np.ndarray, int]:
    """Give another room to each slot that what `merge` gave does not fit in, and take its room
    from one that is emptied. Returns the changed ranges and the size that the table must have.

    A slot that has moved has the length 0, and its room is to be written whole.
    """
    changed, size = np.zeros((2 * len(slots), 2), np.int64), len(table)
    for i in range(len(slots)):
        start, capacity, length = slots[i, START], slots[i, CAPACITY], stops[i] - starts[i]
        if is_merged[i] and capacity and not 0 < length + length // 4 <= capacity:
            kind, stop = np.searchsorted(SIZES, capacity), start + max(slots[i, LENGTH], 1)
            _clear(table, start, stop, partners)
            table[start, 1], free[kind] = free[kind], start
            changed[2 * i, 0], changed[2 * i, 1] = start, stop
            slots[i, START] = slots[i, LENGTH] = slots[i, CAPACITY] = 0
    for i in range(len(slots)):
        length = stops[i] - starts[i]
        if length and not slots[i, CAPACITY]:
            kind = np.searchsorted(SIZES, length + length // 4)
            start, capacity = free[kind], SIZES[kind]
            if start < 0:
                start, size = size, size + capacity
            else:
                free[kind] = table[start, 1]
            slots[i, START], slots[i, CAPACITY] = start, capacity
            changed[2 * i + 1, 0], changed[2 * i + 1, 1] = start, start + capacity
    return changed, size


@kernel
def write(
    table: np.ndarray,
    slots: np.ndarray,
    is_merged: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    entries: np.ndarray,
    partners: int,
    changed: np.ndarray,
) -> None:
    """Store what `merge` gave, in the rooms from `reserve`, and complete its `changed`."""
    for i in range(len(slots)):
        start, before, count = slots[i, START], slots[i, LENGTH], stops[i] - starts[i]
        kept, same = 0 if is_merged[i] else before, 0
        if is_merged[i]:
            slots[i, MERGED] = count
            while same < min(count, before) and _agree(
                table, start + same, entries, starts[i] + same, table.shape[1]
            ):
                same += 1
        _move(table, start + kept + same, entries, starts[i] + same, count - same)
        slots[i, LENGTH] = length = kept + count
        end = max(length, before) if before else slots[i, CAPACITY]
        _clear(table, start + length, start + end, partners)
        changed[2 * i + 1, 0], changed[2 * i + 1, 1] = start + kept + same, start + end


@kernel
def add_activity(
    table: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    entries: np.ndarray,
    weights: np.ndarray,
    half_lives: np.ndarray,
    newest: int,
) -> None:
    """A row of `table` has its counts as float32, faded to its last window, and then the stamps of
    its last window and its first. Row i gets the entries from starts[i] to stops[i]."""
    stamps, fadings, faded_gap = entries[:, 1 + LAST], np.empty(len(half_lives)), -1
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
            if abs(gap) != faded_gap:
                faded_gap = abs(gap)
                for h, half_life in enumerate(half_lives):
                    fadings[h] = np.exp2(max(-faded_gap / half_life, -60.0))
            for h, fading in enumerate(fadings):
                old = counts[row, h]
                counts[row, h] = old * fading + weight if gap > 0 else old + weight * fading
            if gap > 0:
                table[row, last] = stamps[j]
            if age(stamps[j], newest) > age(table[row, first], newest):
                table[row, first] = stamps[j]
            weight = 0.0
