"""How a state is laid out in Redis. docs/storage.md describes it for other programs.

A state is a set of parts named `table:NAME`, `array:NAME` and `ids:MODE`. Rows of a table and
positions in a list of ids are addressed by runs: int64 pairs of start and stop.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tensortide.core.positions import in_ranges
from tensortide.state import State
from tensortide.state.keys import TableKey

# With its header, a block fills one of the allocator's size classes.
_BLOCK_BYTES = 32_750
_PIECE_BYTES = 2**21
_IDS_PER_PIECE = 2**15


class TableShape(msgspec.Struct, frozen=True):
    dtype: str
    columns: int
    row_bytes: int
    block_rows: int
    first: int
    size: int
    born: int
    """The version that last wrote the table from scratch."""

    @classmethod
    def of(cls, data: np.ndarray, first: int, born: int) -> "TableShape":
        row_bytes = data.shape[1] * data.itemsize
        block_rows = max(1, _BLOCK_BYTES // max(1, row_bytes))
        size = first + len(data)
        return cls(data.dtype.str, data.shape[1], row_bytes, block_rows, first, size, born)

    @property
    def blocks(self) -> range:
        if self.first == self.size:
            return range(0)
        return range(self.first // self.block_rows, (self.size - 1) // self.block_rows + 1)


class ArrayShape(msgspec.Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]


class Catalog(msgspec.Struct, frozen=True):
    """The parts that one version consists of."""

    tables: dict[str, TableShape] = {}
    arrays: dict[str, ArrayShape] = {}
    ids: list[int] = []

    @classmethod
    def of(cls, state: State, born: Callable[[str], int] = lambda name: 0) -> "Catalog":
        return cls(
            {name: TableShape.of(t.data, t.first, born(name)) for name, t in state.tables.items()},
            {name: ArrayShape(a.dtype.str, a.shape) for name, a in state.arrays.items()},
            [len(ids) for ids in state.ids],
        )

    def size(self, key: TableKey) -> int:
        """That of a table; 0 if there is none."""
        return self.tables[key.name].size if key.name in self.tables else 0

    def columns(self, key: TableKey) -> int:
        return self.tables[key.name].columns

    def pieces(self, part: str, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Rows of a part, in amounts that occupy Redis for milliseconds."""
        kind, _, name = part.partition(":")
        length = _IDS_PER_PIECE
        if kind == "table":
            length = max(1, _PIECE_BYTES // max(1, self.tables[name].row_bytes))
        for start in range(0, len(rows), length):
            yield rows[start : start + length]


class Head(NamedTuple):
    """What Redis says of the latest commit."""

    version: int
    stamp: str
    """Random, so it tells apart equal versions from before and after a roll-back."""
    meta: dict[str, Any]
    catalog: Catalog
    format: int
    """That of the model in Redis, which stays an earlier one until a writer claims it."""

    @classmethod
    def parse(cls, reply: list[bytes]) -> "Head":
        version, stamp, meta, catalog, stored_format = reply
        parts = msgspec.json.decode(catalog, type=Catalog)
        return cls(int(version), stamp.decode(), json.loads(meta), parts, int(stored_format))


def encode_meta(meta: dict[str, Any]) -> bytes:
    # Unlike msgspec, json brings infinities back as they were.
    return json.dumps(meta, separators=(",", ":"), default=np.generic.item).encode()


def encode_runs(rows: np.ndarray) -> bytes:
    """Sorted, distinct rows as runs."""
    if not len(rows):
        return b""
    gaps = np.flatnonzero(rows[1:] - rows[:-1] > 1)
    runs = np.empty((len(gaps) + 1, 2), "<i8")
    runs[0, 0], runs[1:, 0] = rows[0], rows[gaps + 1]
    runs[:-1, 1], runs[-1, 1] = rows[gaps] + 1, rows[-1] + 1
    return runs.tobytes()


def as_slices(runs: bytes) -> list[slice]:
    return [slice(*run) for run in np.frombuffer(runs, "<i8").reshape(-1, 2).tolist()]


def decode_runs(runs: bytes) -> np.ndarray:
    starts, stops = np.frombuffer(runs, "<i8").reshape(-1, 2).T
    return in_ranges(stops, stops - starts)
