"""Memory for a large table, which Linux can extend without a copy and so without twice the room."""

import mmap
from contextlib import suppress

import numpy as np

_LEAST_BYTES = 2**24


def zeroed(rows: int, like: np.ndarray) -> tuple[np.ndarray, mmap.mmap | None]:
    """So many rows with the columns of `like`, and their memory if it can be extended."""
    size = rows * like.shape[1] * like.itemsize
    if size >= _LEAST_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError, OverflowError):
            memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
            memory.madvise(mmap.MADV_HUGEPAGE)
            return _rows_in(memory, like), memory
    return np.zeros((rows, like.shape[1]), like.dtype), None


def rearranged(
    memory: mmap.mmap, start: int, count: int, rows: int, like: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Make it so many rows, of which the first are the `count` from `start` on. Returns its rows,
    and False if they are as before since an array still uses it or there is no room."""
    row_bytes = like.shape[1] * like.itemsize
    try:
        memory.resize(rows * row_bytes)
    except (BufferError, OSError, OverflowError):
        return _rows_in(memory, like), False
    found = _rows_in(memory, like)
    if start:
        memory.move(0, start * row_bytes, count * row_bytes)
        found[count : start + count] = 0
    return found, True


def _rows_in(memory: mmap.mmap, like: np.ndarray) -> np.ndarray:
    return np.frombuffer(memory, like.dtype).reshape(-1, like.shape[1])
