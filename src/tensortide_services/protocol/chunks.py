"""Cutting a message to fit Kafka's size limit, and putting it together again."""

import os
import struct

from tensortide.errors import BadMessage

FORMAT_VERSION = 2
MESSAGE_BYTES = 900_000
"""The most that we put in one message, which leaves room under a broker's default of 1 MiB."""

_MAGIC = b"tide"
# The magic, the format version, the message's random id, the chunk's number and their count.
_HEADER = struct.Struct("<4sH8sII")
# One for each sender to a partition, and those that died in mid-message.
_MOST_UNFINISHED = 256


def split(message: bytes, chunk_bytes: int = MESSAGE_BYTES) -> list[bytes]:
    identity, starts, view = os.urandom(8), range(0, len(message), chunk_bytes), memoryview(message)
    return [
        _HEADER.pack(_MAGIC, FORMAT_VERSION, identity, number, len(starts))
        + view[start : start + chunk_bytes]
        for number, start in enumerate(starts)
    ]


class Reassembler:
    """Takes one partition's chunks in order. A message that lacks one is dropped."""

    def __init__(self) -> None:
        self._unfinished: dict[bytes, list[memoryview]] = {}

    def add(self, chunk: bytes) -> bytes | None:
        """The message that this chunk completes, if any."""
        if len(chunk) < _HEADER.size or not chunk.startswith(_MAGIC):
            raise BadMessage("it is not a tensortide message")
        _, version, identity, number, count = _HEADER.unpack_from(chunk)
        if version != FORMAT_VERSION:
            raise BadMessage(
                f"it has format version {version} and this release reads {FORMAT_VERSION}; "
                "run the same release of every service"
            )
        parts = self._unfinished.pop(identity, [])
        if number != len(parts):
            return None
        parts.append(memoryview(chunk)[_HEADER.size :])
        if len(parts) >= count:
            return b"".join(parts)
        self._unfinished[identity] = parts
        if len(self._unfinished) > _MOST_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        return None
