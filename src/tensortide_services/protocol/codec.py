"""Messages as MessagePack, with numpy arrays of numbers as an extension type."""

import struct
from typing import Any

import msgspec
import numpy as np

from tensortide.backends.batch import Batch
from tensortide.tensor.entries import Entries
from tensortide_services.protocol.chunks import BadMessage

_ARRAY = 1
_DTYPES = [np.dtype(code) for code in ("<f4", "<f8", "<i4", "<i8", "<u4", "<u8", "u1", "i1", "?")]


def encode(message: msgspec.Struct) -> bytes:
    return msgspec.msgpack.encode(message, enc_hook=_pack_numpy)


def decode(data: bytes, kinds: Any) -> Any:
    """A message of one of the union `kinds`. Its arrays are writable copies."""
    try:
        return msgspec.msgpack.decode(data, type=kinds, ext_hook=_unpack_array, dec_hook=as_array)
    except (msgspec.DecodeError, ValueError, IndexError, struct.error, RecursionError) as error:
        raise BadMessage(str(error)) from None


def as_array(kind: type, value: Any) -> Any:
    if kind is Batch:
        return msgspec.convert(value, Entries, dec_hook=as_array)
    if kind is np.ndarray and isinstance(value, np.ndarray):
        return value
    raise TypeError(f"expected {kind.__name__}, got {type(value).__name__}")


def _pack_numpy(value: np.ndarray | np.generic) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    header = struct.pack(f"<BB{value.ndim}Q", _DTYPES.index(value.dtype), value.ndim, *value.shape)
    return msgspec.msgpack.Ext(_ARRAY, b"".join((header, value.ravel().data)))


def _unpack_array(code: int, data: memoryview) -> np.ndarray:
    if code != _ARRAY:
        raise ValueError(f"unknown extension type {code}")
    dtype, dimensions = struct.unpack_from("<BB", data)
    shape = struct.unpack_from(f"<{dimensions}Q", data, 2)
    return np.frombuffer(data[2 + 8 * dimensions :], _DTYPES[dtype]).reshape(shape).copy()
