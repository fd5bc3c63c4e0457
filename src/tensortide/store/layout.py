"""How a state is laid out in Redis. docs/storage.md describes it for other programs.

A state is a set of parts named `table:NAME`, `array:NAME` and `ids:MODE`. Rows of a table and
positions in a list of ids are addressed by runs: int64 pairs of start and stop.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tensortide.core.positions import in_runs, joined
from tensortide.state import State
from tensortide.state.keys import TableKey

# With its header, a block fills one of the allocator's size classes.
_BLOCK_BYTES = 32_750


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
    revision: str = ""
    """The stamp of the last commit that stored more than how far the services have read."""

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

    def held(self, key: TableKey) -> int:
        """The rows that a table holds."""
        return self.size(key) and self.size(key) - self.tables[key.name].first


class Head(NamedTuple):
    """What Redis says of the latest commit."""

    version: int
    stamp: str
    """Random, so it tells apart equal versions from before and after a roll-back."""
    meta: dict[str, Any]
    catalog: Catalog
    format: int
    """That of the model in Redis, which stays an earlier one until a writer claims it."""

    @property
    def revision(self) -> str:
        """What is derived from the model holds for as long as this stays the same."""
        return self.catalog.revision or self.stamp

    @classmethod
    def parse(cls, reply: list[bytes]) -> "Head":
        version, stamp, meta, catalog, stored_format = reply
        parts = msgspec.json.decode(catalog, type=Catalog)
        return cls(int(version), stamp.decode(), json.loads(meta), parts, int(stored_format))


def encode_meta(meta: dict[str, Any]) -> bytes:
    # Unlike msgspec, json brings infinities back as they were.
    return json.dumps(meta, separators=(",", ":"), default=np.generic.item).encode()


def pack_runs(runs: np.ndarray) -> bytes:
    return runs.astype("<i8", copy=False).tobytes()


def unpack_runs(packed: bytes) -> np.ndarray:
    return np.frombuffer(packed, "<i8").reshape(-1, 2)


def encode_runs(rows: np.ndarray) -> bytes:
    """Sorted, distinct rows as runs."""
    return pack_runs(joined(rows, rows + 1))


def as_slices(runs: bytes) -> list[slice]:
    return [slice(*run) for run in unpack_runs(runs).tolist()]


def decode_runs(runs: bytes) -> np.ndarray:
    return in_runs(unpack_runs(runs))
