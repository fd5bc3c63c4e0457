"""Messages as MessagePack, followed by the bytes of the numpy arrays in them."""

import math
import struct
from typing import Any

import msgspec
import numpy as np

from tensortide.errors import BadMessage

_ARRAY = 1
_DTYPES = [np.dtype(f"<{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
_DTYPES += map(np.dtype, ("<f4", "<f8", "?"))
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_LENGTH = struct.Struct("<Q")
# Kernels read long arrays of rows fastest from whole cache lines.
_CACHE_LINE, _LONG = 64, 4096
_FAULTS = (
    msgspec.MsgspecError,
    ValueError,
    IndexError,
    OverflowError,
    struct.error,
    RecursionError,
)


Encoded = bytes | memoryview


def encode(message: Any) -> bytes:
    pieces: list[Any] = []
    size = 0

    def pack(value: np.ndarray | np.generic) -> Any:
        nonlocal size
        if isinstance(value, np.generic):
            return value.item()
        padding = -size % (_CACHE_LINE if value.nbytes >= _LONG else 8)
        pieces.extend((bytes(padding), value.ravel().data))
        place = struct.pack(f"<BQ{value.ndim}Q", _CODES[value.dtype], size + padding, *value.shape)
        size += padding + value.nbytes
        return msgspec.msgpack.Ext(_ARRAY, place)

    header = msgspec.msgpack.encode(message, enc_hook=pack)
    return b"".join([_LENGTH.pack(len(header)), header, bytes(-len(header) % 8), *pieces])


def decode(data: Encoded, kinds: Any, copy: bool = True) -> Any:
    """A message of the type or union `kinds`. Without `copy`, its arrays are read-only views."""

    def unpack(code: int, place: memoryview) -> np.ndarray:
        require(code == _ARRAY, "an unknown extension type")
        dtype, start, *shape = struct.unpack(f"<B{len(place) // 8}Q", place)
        return np.frombuffer(arrays, _DTYPES[dtype], math.prod(shape), start).reshape(shape)

    try:
        stop = _LENGTH.size + _LENGTH.unpack_from(data)[0]
        arrays = np.frombuffer(data, np.uint8, offset=stop + -stop % 8)
        arrays = _aligned_copy(arrays) if copy else arrays
        header = memoryview(data)[_LENGTH.size : stop]
        return msgspec.msgpack.decode(header, type=kinds, ext_hook=unpack, dec_hook=_as_array)
    except _FAULTS as error:
        raise BadMessage(str(error)) from None


def convert(value: Any, kind: Any) -> Any:
    """A part of a message that was decoded without a type, as `kind`."""
    try:
        return msgspec.convert(value, kind, dec_hook=_as_array)
    except _FAULTS as error:
        raise BadMessage(str(error)) from None


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """The same numbers in one or two bytes each, if they all fit exactly."""
    if numbers.size and numbers.min() >= 0 and (largest := numbers.max()) < 2**16:
        narrow = numbers.astype(np.uint8 if largest < 2**8 else np.uint16)
        if numbers.dtype.kind != "f" or np.array_equal(narrow, numbers):
            return narrow
    return numbers


def require(condition: object, fault: str) -> None:
    if not condition:
        raise BadMessage(fault)


def all_below(numbers: np.ndarray, limit: int) -> bool:
    """Whether these are a list of integers that may index something of this length."""
    if numbers.dtype.kind not in "iu" or numbers.ndim != 1:
        return False
    return not numbers.size or 0 <= numbers.min() <= numbers.max() < limit


def _as_array(kind: type, value: Any) -> np.ndarray:
    if kind is np.ndarray and isinstance(value, np.ndarray):
        return value
    raise TypeError(f"expected {kind.__name__}, got {type(value).__name__}")


def _aligned_copy(data: np.ndarray) -> np.ndarray:
    if len(data) < _LONG:
        return data.copy()
    buffer = np.empty(len(data) + _CACHE_LINE, np.uint8)
    copy = buffer[-buffer.ctypes.data % _CACHE_LINE :][: len(data)]
    copy[:] = data
    return copy
