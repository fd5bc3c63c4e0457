"""Dividing a table's changes into whole blocks, where they are dense, and patches elsewhere."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensortide.core.positions import cut_at_multiples, in_runs, union
from tensortide.state import Table
from tensortide.store.layout import TableShape

# Sending a few unchanged bytes between two changes costs less than a second write.
_GAP_BYTES = 256
# A patch goes through Lua, which is slower by this factor, and each span costs so many bytes more.
# Both are on the low side, since a whole block also goes to the append-only file and the replicas.
_PATCHED_BYTE, _BYTES_PER_SPAN = 2, 256
# A patch's bytes count as further spans.
_SPANS_PER_PATCH, _BYTES_AS_SPAN = 384, 1024
# A staged block takes as much memory again, so only so many that are mostly unchanged go whole.
_MOST_SPARSE_BLOCKS = 1024


class Patch(NamedTuple):
    """No other patch has a part in its blocks. lua/shared.lua describes the content."""

    first_block: int
    content: bytes


@dataclass(slots=True)
class WholeBlock:
    """`bytes` copies its rows from the table. A large commit does that a few blocks at a time, so
    it takes no memory of its own."""

    table: Table
    shape: TableShape
    start: int
    stop: int

    def __len__(self) -> int:
        return self.shape.block_rows * self.shape.row_bytes + 1

    def __bytes__(self) -> bytes:
        before = self.start % self.shape.block_rows * self.shape.row_bytes
        rows = self.table.data[self.start - self.table.first : self.stop - self.table.first]
        return b"".join((bytes(before), rows.data, bytes(len(self) - before - rows.nbytes)))


class TableWrites(NamedTuple):
    blocks: dict[int, WholeBlock]
    patches: list[Patch]
    runs: np.ndarray
    """The rows that they write."""


def table_writes(table: Table, shape: TableShape, before: TableShape | None) -> TableWrites:
    """`before` is the table as Redis has it."""
    changed = table.take_changed_runs(_GAP_BYTES // max(shape.row_bytes, 1))
    held, per_block = shape.blocks, shape.block_rows
    new = range(max(held.start, before.blocks.stop if before else 0), held.stop)
    # Rows that are dropped from a block that stays may name an id that is erased later.
    if before and held and (dropped := max(before.first, held.start * per_block)) < table.first:
        changed = union(np.vstack([[dropped, table.first], changed]))
    if not len(changed) and not new:
        return TableWrites({}, [], changed)
    spans = cut_at_multiples(changed, per_block)
    blocks = spans[:, 0] // per_block
    sizes = (spans[:, 1] - spans[:, 0]) * shape.row_bytes
    costs = _PATCHED_BYTE * sizes + _BYTES_PER_SPAN
    if not new and costs.sum() <= per_block * shape.row_bytes:
        return TableWrites({}, [_patch(table, shape, spans)], changed)

    firsts = np.flatnonzero(np.diff(blocks, prepend=-1))
    is_whole = _is_sent_whole(np.add.reduceat(sizes, firsts), np.add.reduceat(costs, firsts), shape)
    is_whole |= blocks[firsts] >= new.start
    whole = np.union1d(blocks[firsts[is_whole]], np.arange(new.start, new.stop))
    is_patched = ~is_whole.repeat(np.diff(firsts, append=len(blocks)))
    spans, blocks, sizes = spans[is_patched], blocks[is_patched], sizes[is_patched]
    groups = (1 + sizes / _BYTES_AS_SPAN).cumsum() // _SPANS_PER_PATCH
    cuts = np.unique(blocks.searchsorted(blocks[np.flatnonzero(np.diff(groups))]))
    rows = ((whole[:, None] + [0, 1]) * per_block).clip(table.first, table.size)
    return TableWrites(
        {
            block: WholeBlock(table, shape, *run)
            for block, run in zip(whole.tolist(), rows.tolist(), strict=True)
        },
        [_patch(table, shape, piece) for piece in np.split(spans, cuts) if len(piece)],
        union(np.vstack([spans, rows])),
    )


def _is_sent_whole(sizes: np.ndarray, costs: np.ndarray, shape: TableShape) -> np.ndarray:
    """From the bytes that have changed in each block, and what patching it would cost."""
    block_bytes = shape.block_rows * shape.row_bytes
    is_whole = costs > block_bytes
    sparse = np.flatnonzero(is_whole & (_PATCHED_BYTE * sizes <= block_bytes))
    is_whole[sparse[costs[sparse].argsort()[:-_MOST_SPARSE_BLOCKS]]] = False
    return is_whole


def _patch(table: Table, shape: TableShape, spans: np.ndarray) -> Patch:
    header = np.empty((len(spans), 4), np.int64)
    np.divmod(spans[:, 0], shape.block_rows, out=(header[:, 0], header[:, 1]))
    header[:, 2] = spans[:, 1] - spans[:, 0]
    header[:, 1:3] *= shape.row_bytes
    header[:, 3] = header[:, 2].cumsum() - header[:, 2] + 16 * len(spans)
    rows = table.read_or_zeros(in_runs(spans))
    return Patch(int(header[0, 0]), header.astype("<u4").tobytes() + rows.tobytes())
