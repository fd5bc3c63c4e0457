"""Unpacking and merging one row's entries, of the histories that `state.history` describes.

An unpacked entry has `width` columns, of which the first `partners` are rows of other modes.
"""

import numpy as np

from tensortide.kernels.jit import inlined, kernel
from tensortide.state.history import (
    COUNT,
    LAST,
    LOG_COLUMNS,
    NOVELTY,
    NUMBERS,
    ONE,
    PARTNERS,
    PREVIOUS,
    RECENT,
    RECENT_HALF_LIFE,
    SHAPE,
    STAMP,
    UNCOUNTED,
    VALUE,
)

_SPREAD = np.uint64(0x9E3779B97F4A7C15)


@inlined
def age(stamp: int, newest: int) -> int:
    return (newest - stamp) & 0xFFFFFFFF


@inlined
def novelty(slots: np.ndarray, row: int) -> np.float32:
    return np.int32(slots[row, NOVELTY]).view(np.float32)


@inlined
def likely_partners(slots: np.ndarray, row: int) -> float:
    """`state.history.partner_counts` for one row."""
    return slots[row, PARTNERS] + novelty(slots, row) * slots[row, UNCOUNTED]


@inlined
def note_partners(slots: np.ndarray, row: int, partners: int) -> None:
    if slots[row, UNCOUNTED]:
        share = max(partners - slots[row, PARTNERS], 0) / slots[row, UNCOUNTED]
        slots[row, NOVELTY] = np.float32(share).view(np.int32)
    slots[row, PARTNERS], slots[row, UNCOUNTED] = partners, 0


@inlined
def stored_width(shape: int, width: int) -> int:
    return width - NUMBERS + 1 + (shape & 3)


@kernel
def unpack(log: np.ndarray, at: int, count: int, entries: np.ndarray) -> None:
    """Put in entries[:count] the latest so many, oldest first, of the runs from log[at] back."""
    words, width = log.reshape(-1), entries.shape[1]
    flat, copied = entries.reshape(-1), np.uint64(width - NUMBERS + 1)
    while count:
        shape, stamp = log[at, SHAPE], log[at, STAMP]
        taken, stored = min(shape >> 2, count), stored_width(shape, width)
        source = np.uint64(LOG_COLUMNS * (at + 1) + ((shape >> 2) - taken) * stored)
        count -= taken
        target = np.uint64(count * width)
        for _ in range(taken):
            flat[target + copied] = stamp
            flat[target + copied + np.uint64(1)] = flat[target + copied + np.uint64(2)] = ONE
            column = np.uint64(0)
            # A counted loop would be made into vector code, which is slow to enter.
            while True:
                flat[target + column] = words[source + column]
                column += np.uint64(1)
                if column >= np.uint64(stored) or target + column >= np.uint64(len(flat)):
                    break
            source, target = source + np.uint64(stored), target + np.uint64(width)
        at -= age(0, log[at, PREVIOUS])


@inlined
def _least_places(count: int) -> int:
    """A small table is sparse for speed, and a large one dense for memory."""
    return min(4 * count, count + count // 2 + 2**16)


@inlined
def new_table(longest: int) -> np.ndarray:
    """For numbering the partners of up to so many entries. It has keys, and then their numbers."""
    return np.empty((2, 2 * _least_places(longest) + 2), np.uint64)


@inlined
def _emptied(table: np.ndarray, count: int) -> np.uint64:
    """Returns the bits of a place in the part that so many entries take."""
    bits = 1
    while 1 << bits < _least_places(count):
        bits += 1
    for place in range(np.uint64(1 << bits)):
        table[0, place] = 0
    return np.uint64(bits)


@inlined
def _number(
    table: np.ndarray,
    bits: np.uint64,
    words: np.ndarray,
    start: np.uint64,
    partners: int,
    unused: np.uint64,
) -> np.uint64:
    """That of the partners at words[start], who get `unused` if they have none yet.

    A key tells one or two partners apart for certain, and more but for a chance of 2⁻⁶⁴.
    """
    one = np.uint64(1)
    key = (np.uint64(words[start]) + one) * _SPREAD
    for column in range(1, partners):
        key = (key + np.uint64(words[start + np.uint64(column)])) * _SPREAD
    at = key >> (np.uint64(64) - bits)
    # One test for both, since whether an entry is a repeat cannot be predicted.
    while min(table[0, at], table[0, at] ^ key):
        at = (at + one) & ((one << bits) - one)
    is_known = np.uint64(0) - np.uint64(table[0, at] != 0)
    number = table[1, at] & is_known | unused & ~is_known
    table[0, at], table[1, at] = key, number
    return number


@kernel
def read_merged(
    log: np.ndarray,
    at: int,
    count: int,
    width: int,
    partners: int,
    newest: int,
    table: np.ndarray,
    starts: np.ndarray,
    ages: np.ndarray,
    values: np.ndarray,
) -> int:
    """Of the latest `count` entries of the runs from log[at] back, how many partners differ. For
    each of those, the latest first, it gives a word of the log at which they are, their least age
    and their sum."""
    words, bits, distinct = log.reshape(-1), _emptied(table, count), np.uint64(0)
    for e in range(np.uint64(count)):
        ages[e], values[e] = 0xFFFFFFFF, 0
    while count:
        shape, own_age = log[at, SHAPE], np.uint32(age(log[at, STAMP], newest))
        taken, stored = min(shape >> 2, count), stored_width(shape, width)
        start = np.uint64(LOG_COLUMNS * (at + 1) + (shape >> 2) * stored)
        for _ in range(taken):
            start -= np.uint64(stored)
            if shape & 3:
                own_age = np.uint32(age(words[start + np.uint64(width + LAST)], newest))
            k = _number(table, bits, words, start, partners, distinct)
            starts[k], ages[k] = start, min(ages[k], own_age)
            values[k] += np.int32(words[start + np.uint64(width + VALUE)]).view(np.float32)
            distinct += np.uint64(k == distinct)
        at, count = at - age(0, log[at, PREVIOUS]), count - taken
    return np.int64(distinct)  # type: ignore[return-value]


@kernel
def find_repeats(
    entries: np.ndarray, count: int, partners: int, table: np.ndarray, lasts: np.ndarray
) -> int:
    """Put in `lasts` the last place of each entry's partners, and return how many differ."""
    words, bits, distinct = entries.reshape(-1), _emptied(table, count), 0
    for back in range(count):
        j = np.uint64(count - 1 - back)
        lasts[j] = last = _number(table, bits, words, j * np.uint64(entries.shape[1]), partners, j)
        distinct += last == j
    return distinct


@kernel
def absorb_repeats(
    entries: np.ndarray, count: int, partners: int, lasts: np.ndarray, newest: int
) -> None:
    """Add each entry to that in its last place. `lasts` is as `find_repeats` left it."""
    numbers, width = entries.view(np.float32), entries.shape[1]
    last, recent = width + LAST, width + RECENT
    for j in range(count):
        i = lasts[j]
        if i == j:
            continue
        newer, older = i, j
        gap = age(entries[j, last], newest) - age(entries[i, last], newest)
        if gap < 0:
            newer, older = j, i
        faded = numbers[older, recent] * np.exp2(np.float32(-abs(gap) / RECENT_HALF_LIFE))
        numbers[i, recent] = numbers[newer, recent] + faded
        entries[i, last] = entries[newer, last]
        numbers[i, width + COUNT] += numbers[j, width + COUNT]
        numbers[i, width + VALUE] += numbers[j, width + VALUE]
        for column in range(partners, width - NUMBERS):
            entries[i, column] |= entries[j, column]
