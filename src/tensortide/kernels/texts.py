"""Texts whose UTF-8 bytes lie end to end: text i is data[offsets[i] : offsets[i + 1]]."""

import zlib

import numpy as np

from tensortide.kernels.jit import kernel
from tensortide.kernels.random import mix

_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_CRC_TABLE = np.array([zlib.crc32(bytes([n]), 2**32 - 1) ^ 2**32 - 1 for n in range(256)], np.int64)


@kernel
def stable_hashes(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    """FNV-1a, then a step of SplitMix64 so that every bit is well mixed."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for text in range(len(hashes)):
        code = _FNV_BASIS
        for place in range(offsets[text], offsets[text + 1]):
            code = (code ^ np.uint64(data[np.uint64(place)])) * _FNV_PRIME
        hashes[text] = mix(code, 0)  # type: ignore[arg-type]
    return hashes


@kernel
def crc32s(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    """As zlib gives them, which a reader can use without compiled code."""
    sums = np.empty(len(offsets) - 1, np.uint32)
    for text in range(len(sums)):
        code = 0xFFFFFFFF
        for place in range(offsets[text], offsets[text + 1]):
            code = _CRC_TABLE[(code ^ data[np.uint64(place)]) & 0xFF] ^ code >> 8
        sums[text] = code ^ 0xFFFFFFFF
    return sums


@kernel
def take_texts(
    offsets: np.ndarray,
    data: np.ndarray,
    codes: np.ndarray,
    chosen: np.ndarray,
    numbers: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The texts `codes[chosen]`, each once: new codes, and the lengths and bytes of the texts.

    `numbers` is scratch with a zero for each text, and is left so.
    """
    new_codes, used = np.empty(len(chosen), np.uint32), np.empty(len(chosen) + 1, np.uint32)
    count = 0
    for item in range(len(chosen)):
        used[count] = code = codes[np.uint64(chosen[item])]
        is_new = numbers[code] == 0
        count += is_new
        numbers[code] = count if is_new else numbers[code]
        new_codes[item] = numbers[code] - 1
    lengths, size = np.empty(count, np.uint32), 0
    for text in range(count):
        lengths[text] = offsets[used[text] + 1] - offsets[used[text]]
        size += lengths[text]
    taken, size = np.empty(size, np.uint8), 0
    for text in range(count):
        numbers[used[text]], start = 0, offsets[used[text]]
        for place in range(lengths[text]):
            taken[np.uint64(size + place)] = data[np.uint64(start + place)]
        size += lengths[text]
    return new_codes, lengths, taken
