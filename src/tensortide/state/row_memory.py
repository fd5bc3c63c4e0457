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


def extended(memory: mmap.mmap, rows: int, like: np.ndarray) -> np.ndarray:
    """Its rows, which are as many as before if an array still uses it or there is no room."""
    with suppress(BufferError, OSError, OverflowError):
        memory.resize(rows * like.shape[1] * like.itemsize)
    return _rows_in(memory, like)


def _rows_in(memory: mmap.mmap, like: np.ndarray) -> np.ndarray:
    return np.frombuffer(memory, like.dtype).reshape(-1, like.shape[1])
