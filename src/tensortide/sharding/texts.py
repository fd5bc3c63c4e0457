"""Ids as plain bytes, which mean the same to every process."""

from collections.abc import Sequence

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from tensortide.errors import BadMessage
from tensortide.ingest.events.ids import Ids
from tensortide.sharding.codec import require


class Texts(msgspec.Struct, array_like=True):
    lengths: np.ndarray
    data: np.ndarray
    """UTF-8."""

    def __post_init__(self) -> None:
        lengths, data = self.lengths, self.data
        require(lengths.ndim == 1 and lengths.dtype.char in "BHI", "wrong lengths of ids")
        require(data.dtype == np.uint8 and data.shape == (lengths.sum(),), "wrong bytes of ids")


def narrowed(numbers: np.ndarray, largest: int) -> np.ndarray:
    return numbers.astype(np.min_scalar_type(largest), copy=False)


def as_texts(lengths: np.ndarray, data: np.ndarray) -> Texts:
    return Texts(narrowed(lengths, int(lengths.max(initial=0))), data)


def buffers_of(names: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and data that `kernels.texts` takes."""
    array = names.to_arrow(compat_level=pl.CompatLevel.oldest())
    _, offsets, data = array.buffers()
    starts = np.frombuffer(
        memoryview(offsets).toreadonly(), np.int64, len(array) + 1, 8 * array.offset
    )
    return starts, np.frombuffer(memoryview(data).toreadonly(), np.uint8)


def coded_buffers(ids: Ids) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`buffers_of` the names, and the codes. A few events of a large batch bring only their own."""
    if len(ids.codes) < len(ids.names):
        return *buffers_of(ids.texts()), np.arange(len(ids.codes), dtype=np.uint32)
    return *buffers_of(ids.names), np.ascontiguousarray(ids.codes)


def join_texts(parts: Sequence[Texts]) -> pl.Series:
    offsets = np.concatenate([[0], *(part.lengths for part in parts)], dtype=np.int64)
    data = np.concatenate([part.data for part in parts])
    buffers = pa.py_buffer(offsets.cumsum(out=offsets)), pa.py_buffer(data)
    array = pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)
    try:
        array.validate(full=bool(data.max(initial=0) > 127))
    except pa.ArrowInvalid:
        raise BadMessage("an id is not UTF-8") from None
    return pl.Series(array)
