"""What workers are sent and what they answer. Every message checks itself as it is decoded."""

from typing import Any

import msgspec
import numpy as np


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def all_below(numbers: np.ndarray, limit: int) -> bool:
    """Whether these are integers that may index something of this length."""
    if numbers.dtype.kind not in "iu":
        return False
    return not numbers.size or 0 <= numbers.min() <= numbers.max() < limit


class Slices(msgspec.Struct):
    """Entries grouped by slice. Slices and `indices` are numbered within the shard."""

    counts: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    def __post_init__(self) -> None:
        require(self.values.ndim == 1 and self.values.dtype.kind == "f", "values must be floats")
        require(self.indices.ndim == 2 and len(self.indices) == len(self.values), "wrong indices")
        require(self.counts.ndim == 1 and all_below(self.counts, 2**32), "wrong counts")
        require(self.counts.sum() == len(self.values), "the counts do not add up")


class ModeShard(msgspec.Struct, tag="Shard"):
    """One worker's block of one mode of a data set, such as a window."""

    dataset: str
    mode: int
    sizes: list[int]
    """How many rows of each other mode it indexes."""
    whole: Slices
    pieces: Slices

    @property
    def entries(self) -> int:
        return len(self.whole.values) + len(self.pieces.values)

    def __post_init__(self) -> None:
        require(self.sizes and all(0 < size <= self.entries for size in self.sizes), "wrong sizes")
        for indices in (self.whole.indices, self.pieces.indices):
            require(indices.shape[1] == len(self.sizes), "wrong order")
            require(all(map(all_below, indices.T, self.sizes)), "an index is out of range")


Shard = ModeShard


class PassRequest(msgspec.Struct, tag=True):
    """One pass over a shard. It carries every row that the pass reads, so a repeat is harmless."""

    id: str
    dataset: str
    mode: int
    step: str
    fields: dict[str, Any]
    others: list[np.ndarray]
    own: np.ndarray
    """The rows of the whole slices, then those of the pieces."""
    prior: np.ndarray | None
    """None asks only for sums."""
    finished: list[str]
    """Data sets that the worker may forget."""

    def __post_init__(self) -> None:
        for rows in (self.own, *self.others):
            require(rows.ndim == 2 and rows.dtype == self.own.dtype, "wrong rows")


class PassResult(msgspec.Struct, tag=True):
    id: str
    whole: np.ndarray | None
    pieces: np.ndarray | None
    rows: np.ndarray | None
    """After an update, the new rows of the whole slices."""


class CacheMiss(msgspec.Struct, tag=True):
    """The answer of a worker that does not have the shard."""

    id: str


class Heartbeat(msgspec.Struct, tag=True):
    worker: str
    partitions: list[int]
