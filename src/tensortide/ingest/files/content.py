"""The bytes of files, folders, archives and pipes, as streams that can be read again."""

import bz2
import glob
import gzip
import io
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, Literal
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from tensortide.core.limits import MAX_LINE_BYTES, MAX_PACKING_RATIO, UNCHECKED_UNPACKED_BYTES
from tensortide.errors import InputError

ENCODING_HELP = "the file is not UTF-8 text; set --encoding, such as cp1252 or utf-16"
BLOCK_BYTES = 2**24

_Open = Callable[[], Any]
_BOM = b"\xef\xbb\xbf"
_HEAD_BYTES = 2**18
_HEAD_LINES = 500
_MOST_LINES, _MOST_CELLS = 2**20, 2**25
_UNPACKERS: dict[tuple[bytes, ...], Callable[[Any], Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ",): lzma.open,
    (b"\x28\xb5\x2f\xfd",): partial(pa.input_stream, compression="zstd"),
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
_SPREADSHEET_HELP = "the file is a spreadsheet; save it as CSV"


class Content:
    """One file. `path` is None unless it lies on disk as it is read."""

    def __init__(
        self, name: str, open_raw: _Open, encoding: str | None, path: Path | None = None
    ) -> None:
        self.name, self._open_raw, self._encoding, self._path = name, open_raw, encoding, path
        self._unpack: Callable[[Any], Any] = lambda file: file
        self.folder_fields: dict[str, str | None] = {}
        start = self._start()
        for marks, unpack in _UNPACKERS.items():
            if start.startswith(marks):
                self._unpack, self._path = unpack, None
                start = self._start()
                break
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(_SPREADSHEET_HELP)
        self.format: Literal["parquet", "arrow", "text"] = "text"
        if start.startswith(b"PAR1") and b"\0" in start:
            self.format = "parquet"
        elif start.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff", b"FEA1")):
            self.format = "arrow"
        self._line_end = "\r" if b"\r" in start and b"\n" not in start else "\n"

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """For the formats that are not read from front to back."""
        if self._path:
            yield self._path
            return
        with tempfile.NamedTemporaryFile() as copy:
            with _explained():
                copy.writelines(self._pieces(BLOCK_BYTES, as_text=False))
                copy.flush()
            yield Path(copy.name)

    def pieces(self, size: int | None = None) -> Iterator[bytes]:
        """The text in UTF-8, without a byte-order mark, cut anywhere."""
        pieces = self._pieces(size or BLOCK_BYTES, as_text=True)
        yield next(pieces, b"").removeprefix(_BOM)
        yield from pieces

    def blocks(
        self, skipped_lines: int = 0, quotes: bool = False, width: int = 1
    ) -> Iterator[bytes]:
        """Whole lines, of `width` cells. With `quotes`, never cut between two of those."""
        rest = b""
        for piece in _with_few_lines(self.pieces(), min(_MOST_LINES, _MOST_CELLS // width + 1)):
            first = 0
            while skipped_lines and first < len(piece):
                first = piece.find(b"\n", first) + 1 or len(piece)
                skipped_lines -= piece[first - 1] == ord("\n")
            end = _last_line_end(piece, first, rest.count(b'"') if quotes else None)
            if end > first:
                yield b"".join((rest, memoryview(piece)[first:end]))
                rest = b""
            rest += piece[end:]
            if len(rest) > MAX_LINE_BYTES:
                cause = f"a line is longer than {MAX_LINE_BYTES:,} bytes"
                unclosed = "a quote is not closed; if quotes are plain text, set --no-quotes"
                raise InputError(unclosed if b"\n" in rest else cause)
        if rest:
            yield rest

    @cached_property
    def head(self) -> list[str]:
        """The first lines. Only one that is too long for any format but JSON is cut short."""
        start, has_more = bytearray(), False
        for piece in self.pieces(_HEAD_BYTES):
            if has_more := start.count(b"\n") > 1 or len(start) > MAX_LINE_BYTES:
                break
            start += piece
            if 4 * piece.count(0) > len(piece):
                raise InputError(ENCODING_HELP)
        whole = start.rpartition(b"\n")[0] if has_more else start
        try:
            text = whole.decode() if whole else start.decode(errors="ignore")
        except UnicodeDecodeError:
            raise InputError(ENCODING_HELP) from None
        return [line.removesuffix("\r") for line in text.split("\n", _HEAD_LINES)[:_HEAD_LINES]]

    def _start(self) -> bytes:
        return next(self._pieces(_HEAD_BYTES, as_text=False), b"")

    def _pieces(self, size: int, as_text: bool) -> Iterator[bytes]:
        with _explained(), self._open_raw() as raw, self._unpack(raw) as file:
            read, done = file.read, 0
            if as_text and (self._encoding or self._line_end != "\n"):
                text = io.TextIOWrapper(file, self._encoding or "utf-8")
                read = lambda size: text.read(size).encode()  # noqa: E731
            while piece := read(size):
                _check_packing(done := done + len(piece), raw.tell())
                yield piece


def find_contents(path: Path, encoding: str | None) -> Iterator[Content]:
    """Of a file, a zip archive, a folder or a glob. "-" is standard input."""
    name = "standard input" if str(path) == "-" else str(path)
    with named_errors(name), _explained():
        paths = [path] if str(path) == "-" else _files(path)
    for file in paths:
        with named_errors(name if file == path else str(file)), _explained():
            for content in _contents(name if file == path else str(file), file, encoding):
                content.folder_fields = _folder_fields(path, file)
                yield content


@contextmanager
def named_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        found = [file for file in path.rglob("*") if _is_data(file.relative_to(path))]
    elif path.exists() or not glob.has_magic(str(path)):
        return [path]
    else:
        matches = glob.glob(str(path), recursive=True)  # noqa: PTH207
        found = [file for file in map(Path, matches) if _is_data(Path(file.name))]
    if files := sorted(filter(Path.is_file, found)):
        return files
    raise InputError("there are no files")


def _folder_fields(given: Path, file: Path) -> dict[str, str | None]:
    """Hive and Spark name folders such as day=2024-03-04. Those that the user named are no data."""
    folders = (unquote(folder) for folder in file.parent.parts if folder not in given.parts)
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {name: None if cell == "__HIVE_DEFAULT_PARTITION__" else cell for name, cell in pairs}


def _is_data(path: Path) -> bool:
    """Spark and macOS leave files such as _SUCCESS and .DS_Store."""
    return not any(part.startswith((".", "_")) for part in path.parts)


def _contents(name: str, path: Path, encoding: str | None) -> Iterator[Content]:
    copy: IO[bytes] | None = None
    if str(path) == "-" or not path.is_file():
        # A pipe can be read only once. The copy goes when the last opener of it does.
        copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
        if str(path) == "-":
            shutil.copyfileobj(sys.stdin.buffer, copy)
        else:
            with path.open("rb") as pipe:
                shutil.copyfileobj(pipe, copy)
        copy.flush()

    def open_raw() -> IO[bytes]:
        return (Path(copy.name) if copy else path).open("rb")

    with open_raw() as file:
        is_zip, on_disk = file.read(4) == b"PK\x03\x04", Path(file.name).absolute()
    if not is_zip:
        yield Content(name, open_raw, encoding, on_disk)
        return
    archive = zipfile.ZipFile(on_disk)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise InputError(_SPREADSHEET_HELP)
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        if not member.is_dir() and _is_data(Path(member.filename)):
            _check_packing(member.file_size, member.compress_size)
            yield Content(f"{name}/{member.filename}", partial(archive.open, member), encoding)


def _check_packing(unpacked: int, packed: int) -> None:
    if unpacked > max(UNCHECKED_UNPACKED_BYTES, MAX_PACKING_RATIO * packed):
        raise InputError(
            f"it unpacks to more than {MAX_PACKING_RATIO} times its size, which real events "
            "hardly do; if it is sound, unpack it first"
        )


def _with_few_lines(pieces: Iterator[bytes], most: int) -> Iterator[bytes]:
    """A row takes far more memory than a short line does."""
    for piece in pieces:
        lines = np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n"))
        step = most if lines > most else len(piece) or 1
        yield from (piece[first : first + step] for first in range(0, len(piece), step))


def _last_line_end(piece: bytes, first: int, quotes_before: int | None) -> int:
    end = max(piece.rfind(b"\n", first) + 1, first)
    if quotes_before is None or not (quotes_before or b'"' in piece):
        return end
    quotes = quotes_before + piece.count(b'"', first, end)
    while quotes % 2 and end > first:
        earlier = max(piece.rfind(b"\n", first, max(piece.rfind(b'"', first, end), 0)) + 1, first)
        quotes, end = quotes - piece.count(b'"', earlier, end), earlier
    return end


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, LookupError, UnicodeError, RuntimeError) as error:
        raise InputError(getattr(error, "strerror", None) or str(error)) from None
