"""How large a compressed Arrow message will be, which pyarrow only tells by unpacking it.

The sizes are found through the metadata's flatbuffers (Message.fbs and File.fbs).
"""

import struct
from collections.abc import Iterator

import pyarrow as pa

FILE_MARK = b"ARROW1"
_MESSAGE_HEADER, _DICTIONARY_DATA, _BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 1, 2, 3
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3


def unpacked_bytes(payload: bytes) -> int:
    """Of the compressed buffers. Damaged bytes raise struct.error or an error of pyarrow's."""
    if payload.startswith(FILE_MARK):
        return sum(map(_unpacked, _file_messages(payload)))
    return sum(map(_unpacked, pa.ipc.MessageReader.open_stream(payload)))


def _file_messages(payload: bytes) -> Iterator[pa.ipc.Message]:
    end = len(payload) - len(FILE_MARK) - 4
    footer = memoryview(payload)[end - _number("<i", memoryview(payload), end) : end]
    for slot in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for start, _, _ in _vector("<qqq", footer, _member(footer, _number("<I", footer, 0), slot)):
            yield pa.ipc.read_message(memoryview(payload)[start:])


def _unpacked(message: pa.ipc.Message) -> int:
    if message.type not in ("record batch", "dictionary"):
        return 0
    metadata = memoryview(message.metadata)
    batch = _member(metadata, _number("<I", metadata, 0), _MESSAGE_HEADER)
    if message.type == "dictionary":
        batch = _member(metadata, batch, _DICTIONARY_DATA)
    if not _member(metadata, batch, _BATCH_COMPRESSION):
        return 0
    # A compressed buffer starts with its unpacked size.
    buffers = _vector("<qq", metadata, _member(metadata, batch, _BATCH_BUFFERS))
    body = memoryview(message.body or b"")
    return sum(max(_number("<q", body, start), 0) for start, size in buffers if size)


def _member(data: memoryview, table: int, slot: int) -> int:
    """Where a table's member, itself a table or a vector, lies; 0 if it is absent."""
    offsets = table - _number("<i", data, table)
    if 4 + 2 * slot >= _number("<H", data, offsets):
        return 0
    offset = _number("<H", data, offsets + 4 + 2 * slot)
    return offset and table + offset + _number("<I", data, table + offset)


def _vector(layout: str, data: memoryview, position: int) -> Iterator[tuple[int, ...]]:
    size = position and _number("<I", data, position) * struct.calcsize(layout)
    return struct.iter_unpack(layout, data[position + 4 : position + 4 + size])


def _number(layout: str, data: memoryview, position: int) -> int:
    return int(struct.unpack_from(layout, data, position)[0])
