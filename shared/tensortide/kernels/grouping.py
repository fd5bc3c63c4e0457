"""Numbering distinct keys, and the places that bring equal keys together."""

import numpy as np

from tensortide.kernels.jit import kernel
from tensortide.kernels.vectors import prefetch_item

_AHEAD = 16
_LOW_HALF = np.uint64(2**32 - 1)


@kernel
def number_distinct(hashes: np.ndarray, checks: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Number items by first appearance into `codes`, and return where each number first appears.

    Two uint64 hashes stand for an item, and 96 of their bits tell items apart. A slot holds the
    first hash, then the high half of the second above the item's number plus 1.
    """
    firsts = np.empty(len(hashes), np.int64)
    slots, distinct, item = np.zeros((0, 2), np.uint64), 0, 0
    while item < len(hashes):
        size = max(2**13, 4 * len(slots))
        filled, slots, mask = slots, np.zeros((size, 2), np.uint64), np.uint64(size - 1)
        for old in range(len(filled)):
            if filled[old, 1]:
                slot = filled[old, 0] & mask
                while slots[slot, 1]:
                    slot = (slot + np.uint64(1)) & mask
                slots[slot, 0], slots[slot, 1] = filled[old, 0], filled[old, 1]
        while item < len(hashes) and 2 * distinct < size:
            prefetch_item(slots, 2 * np.int64(hashes[min(item + _AHEAD, len(hashes) - 1)] & mask))
            key, check = hashes[item], checks[item] & ~_LOW_HALF
            slot = key & mask
            while slots[slot, 1] and (
                slots[slot, 0] != key or slots[slot, 1] & ~_LOW_HALF != check
            ):
                slot = (slot + np.uint64(1)) & mask
            if not slots[slot, 1]:
                firsts[distinct] = item
                distinct += 1
                slots[slot, 0], slots[slot, 1] = key, check | np.uint64(distinct)
            codes[item] = (slots[slot, 1] & _LOW_HALF) - np.uint64(1)
            item += 1
    return firsts[:distinct]


def stable_places(keys: np.ndarray) -> np.ndarray:
    """Where a stable sort puts each int64 key. Quick if few of them are distinct."""
    # Two reversible steps, so distinct keys stay distinct.
    hashes = keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashes.byteswap(inplace=True).flags.writeable = False
    codes = np.empty(len(keys), np.uint32)
    firsts = number_distinct(hashes, hashes, codes)
    return _places(codes, keys[firsts].argsort())


@kernel
def _places(codes: np.ndarray, order: np.ndarray) -> np.ndarray:
    cursors = np.zeros(len(order), np.int64)
    for code in codes:
        cursors[code] += 1
    position = 0
    for code in order:
        cursors[code], position = position, position + cursors[code]
    places = np.empty(len(codes), np.int64)
    for item in range(len(codes)):
        places[item] = cursors[codes[item]]
        cursors[codes[item]] += 1
    return places
