"""A file's bytes, from wherever they come, in a form that polars can read."""

import gzip
import io
import sys
import zlib
from pathlib import Path
from typing import BinaryIO

from tensortide.errors import InputError

BOM = b"\xef\xbb\xbf"
ENCODING_HELP = "the file is not UTF-8 text; set --encoding, such as cp1252 or utf-16"
_HEAD_BYTES = 2**18
_HEAD_LINES = 500
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}


class Content:
    """A plain file stays on disk. Pipes, gzip and other encodings are held as UTF-8 bytes."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.data: Path | bytes = path.absolute()
        try:
            if str(path) == "-":
                self.data = sys.stdin.buffer.read()
            elif not path.is_file():
                self.data = path.read_bytes()
            if self.read(2) == b"\x1f\x8b":
                self.data = gzip.decompress(self.read())
            for mark, kind in _OTHER_FORMATS.items():
                if self.read(len(mark)) == mark:
                    raise InputError(f"the file is {kind}; unpack it or save it as CSV")
            if encoding:
                self.data = self.read().decode(encoding).encode()
        except (OSError, EOFError, zlib.error, LookupError, UnicodeError) as error:
            raise InputError(getattr(error, "strerror", None) or str(error)) from None
        start = self.read(_HEAD_BYTES)
        self.is_parquet = start.startswith(b"PAR1") and b"\0" in start
        if not self.is_parquet and b"\r" in start and b"\n" not in start:
            self.data = self.read().replace(b"\r", b"\n")

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data) if isinstance(self.data, bytes) else self.data.open("rb")

    def read(self, size: int = -1) -> bytes:
        with self.open() as file:
            return file.read(size)

    def head(self) -> list[str]:
        """The first lines."""
        start = self.read(_HEAD_BYTES).removeprefix(BOM)
        if 4 * start.count(0) > len(start):
            raise InputError(ENCODING_HELP)
        try:
            whole = start.rpartition(b"\n")[0] if len(start) >= _HEAD_BYTES - len(BOM) else start
            return [line.removesuffix("\r") for line in whole.decode().split("\n")[:_HEAD_LINES]]
        except UnicodeDecodeError:
            raise InputError(ENCODING_HELP) from None
