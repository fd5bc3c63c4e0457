"""A hash table from keys to numbers, and sorting by a key that takes few values.

A key is two uint64 hashes, of which 96 bits count. `slots` is (a power of 2, 2): a slot holds the
first hash, then the high half of the second above its number plus 1. An empty one is zero.
"""

import numpy as np

from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.vectors import prefetch_item

_AHEAD = 16
_ONE = np.uint64(1)
_LOW = np.uint64(2**32 - 1)


@inlined
def _slot_of(slots: np.ndarray, first: np.uint64, second: np.uint64) -> np.uint64:
    """The key's slot, or the empty one where it belongs."""
    mask = np.uint64(len(slots) - 1)
    slot = first & mask
    while slots[slot, 1] and (slots[slot, 0] != first or (slots[slot, 1] ^ second) > _LOW):
        slot = (slot + _ONE) & mask
    return slot


@inlined
def _fetch(slots: np.ndarray, first: np.uint64) -> None:
    prefetch_item(slots, 2 * np.int64(first & np.uint64(len(slots) - 1)))


def with_room(slots: np.ndarray, keys: int) -> np.ndarray:
    """The table, or a larger copy, in which so many keys fill at most half of the slots."""
    if 2 * keys <= len(slots):
        return slots
    larger = np.zeros((1 << (3 * keys).bit_length(), 2), np.uint64)
    _copy(slots, larger)
    return larger


def new_slots() -> np.ndarray:
    return np.zeros((2**12, 2), np.uint64)


@kernel
def _copy(slots: np.ndarray, larger: np.ndarray) -> None:
    for old in range(len(slots)):
        if slots[old, 1]:
            slot = _slot_of(larger, slots[old, 0], slots[old, 1])
            larger[slot, 0], larger[slot, 1] = slots[old, 0], slots[old, 1]


@kernel
def insert(
    slots: np.ndarray, held: int, first: np.ndarray, second: np.ndarray, numbers: np.ndarray
) -> tuple[int, int]:
    """Put each key's number in `numbers`. New keys get the next ones, from `held` on.

    Stops when the table is half full. Returns the keys done, and how many the table now holds.
    """
    for item in range(len(first)):
        _fetch(slots, first[min(item + _AHEAD, len(first) - 1)])
        slot = _slot_of(slots, first[item], second[item])
        if not slots[slot, 1]:
            if 2 * held >= len(slots):
                return item, held
            held += 1
            slots[slot, 0], slots[slot, 1] = first[item], second[item] & ~_LOW | np.uint64(held)
        numbers[item] = (slots[slot, 1] & _LOW) - _ONE
    return len(first), held


@kernel
def assign(slots: np.ndarray, keys: np.ndarray, numbers: np.ndarray) -> None:
    """Give these numbers to keys that the table has room for."""
    for item in range(len(keys)):
        _fetch(slots, keys[min(item + _AHEAD, len(keys) - 1), 0])
        first, second = keys[item, 0], keys[item, 1]
        slot = _slot_of(slots, first, second)
        slots[slot, 0], slots[slot, 1] = first, second & ~_LOW | np.uint64(numbers[item] + 1)


@kernel
def remove(slots: np.ndarray, keys: np.ndarray) -> None:
    mask = np.uint64(len(slots) - 1)
    for item in range(len(keys)):
        hole = _slot_of(slots, keys[item, 0], keys[item, 1])
        slot = (hole + _ONE) & mask
        while slots[slot, 1]:
            # A key that had to pass the hole moves into it, or it would no longer be found.
            if (slot - slots[slot, 0]) & mask >= (slot - hole) & mask:
                slots[hole, 0], slots[hole, 1] = slots[slot, 0], slots[slot, 1]
                hole = slot
            slot = (slot + _ONE) & mask
        slots[hole, 0] = slots[hole, 1] = 0


@kernel
def look_up(slots: np.ndarray, keys: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, int]:
    """The number of each `keys[code]`, or -1; and how many are -1."""
    numbers, absent, last = np.empty(len(codes), np.int32), 0, len(codes) - 1
    for item in range(len(codes)):
        prefetch_item(keys, 2 * np.int64(codes[min(item + 2 * _AHEAD, last)]))
        _fetch(slots, keys[codes[min(item + _AHEAD, last)], 0])
        slot = _slot_of(slots, keys[codes[item], 0], keys[codes[item], 1])
        numbers[item] = np.int64(slots[slot, 1] & _LOW) - 1
        absent += numbers[item] < 0
    return numbers, absent


def number_distinct(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number keys as they first appear. Returns the numbers, and where each one stands."""
    return number_further(new_slots(), 0, first, second)[1:]


def number_further(
    slots: np.ndarray, known: int, first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `number_distinct`, after the `known` keys of a table, which it returns first."""
    first.flags.writeable = second.flags.writeable = False
    held, done, numbers = known, 0, np.empty(len(first), np.uint32)
    while done < len(first):
        slots = with_room(slots, held + 1)
        more, held = insert(slots, held, first[done:], second[done:], numbers[done:])
        done += more
    return slots, numbers, _first_places(numbers, known, held - known)


@kernel
def _first_places(numbers: np.ndarray, known: int, count: int) -> np.ndarray:
    places, found = np.empty(count, np.int64), 0
    for item in range(len(numbers)):
        if numbers[item] == known + found:
            places[found] = item
            found += 1
    return places


def stable_places(values: np.ndarray) -> np.ndarray:
    """Where a stable sort puts each int64 value. Quick if few of them are distinct."""
    # Two reversible steps, so distinct values stay distinct.
    hashes = (values.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).byteswap(inplace=True)
    numbers, places = number_distinct(hashes, hashes)
    return _sorted_places(numbers, values[places].argsort())


@kernel
def _sorted_places(numbers: np.ndarray, order: np.ndarray) -> np.ndarray:
    cursors = np.zeros(len(order), np.int64)
    for number in numbers:
        cursors[number] += 1
    position = 0
    for number in order:
        cursors[number], position = position, position + int(cursors[number])
    places = np.empty(len(numbers), np.int64)
    for item in range(len(numbers)):
        places[item] = cursors[numbers[item]]
        cursors[numbers[item]] += 1
    return places
