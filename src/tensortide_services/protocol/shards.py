"""Dividing one mode of a batch into self-contained shards, one for each worker."""

from collections.abc import Iterator

import msgspec
import numpy as np

from tensortide.core.positions import in_ranges
from tensortide.tensor.entries import Block, Entries, group_by_slice
from tensortide.tensor.partitioning import Method
from tensortide.tensor.partitioning import partition as partition_block
from tensortide_services.protocol.work import Shard, Slices


class ShardIndex(msgspec.Struct):
    """Where a shard went, and which slices of the batch its own numbers stand for."""

    partition: int
    whole: np.ndarray
    pieces: np.ndarray
    others: list[np.ndarray]


def build_shards(
    entries: Entries, dataset: str, mode: int, partitions: list[int], method: Method
) -> Iterator[tuple[ShardIndex, Shard]]:
    """The shards that are not empty. The same arguments always give the same ones."""
    block = group_by_slice(entries, mode)
    sizes = [len(rows) for n, rows in enumerate(entries.rows) if n != mode]
    for partition, part in zip(
        partitions, partition_block(block, len(partitions), method), strict=True
    ):
        if not part.size:
            continue
        positions = np.concatenate([_positions(part.whole), _positions(part.pieces)])
        indices, values = block.indices.take(positions, axis=0), block.values.take(positions)
        others = list(map(_renumber, indices.T, sizes))

        counts = (part.whole.stops - part.whole.starts).astype(np.uint32)
        split = int(counts.sum())
        whole = Slices(counts, indices[:split], values[:split])
        # Pieces of one slice go as one. All but a slice's last are whole runs, so sums agree.
        heavy, members = np.unique(part.pieces.slices, return_inverse=True)
        counts = np.bincount(members, part.pieces.stops - part.pieces.starts).astype(np.uint32)
        pieces = Slices(counts, indices[split:], values[split:])

        index = ShardIndex(
            partition, part.whole.slices.astype(np.uint32), heavy.astype(np.uint32), others
        )
        yield index, Shard(dataset, mode, list(map(len, others)), whole, pieces)


def _positions(block: Block) -> np.ndarray:
    starts, stops = block.starts.astype(np.int64), block.stops.astype(np.int64)
    return in_ranges(stops, stops - starts)


def _renumber(column: np.ndarray, size: int) -> np.ndarray:
    """Number the slices that occur in `column` from 0, in place, and return their old numbers."""
    old = column.astype(np.intp)
    present = np.zeros(size, bool)
    present[old] = True
    column[:] = (present.cumsum(dtype=np.uint32) - 1).take(old)
    return np.flatnonzero(present).astype(np.uint32)
