"""A `BlockSolver` that shares a block's slices among the shards."""

import dataclasses
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tensortide.backends.blocks import solve_block
from tensortide.kernels.balancing import gtp
from tensortide.sharding.codec import narrowed, require
from tensortide.sharding.messages import SolveBlock
from tensortide.sharding.rounds import Rounds
from tensortide.tensor.entries import Block

# In entries: what solving a row costs, and the least that is worth a round.
_SOLVING, _LEAST_WORK = 200, 2**18
# Moving so many bytes through Kafka costs this process half as much as summing over one entry.
_BYTES_PER_ENTRY = 2


def solve_on_shards(
    rounds: Rounds,
    shards: Sequence[int],
    update: Any,
    block: Block,
    others: tuple[np.ndarray, ...],
    own: np.ndarray,
) -> float:
    """Here after all unless that saves half of this process's work. The rows are the same."""
    counts = block.stops - block.starts
    work = counts + _SOLVING
    moved = block.indices.nbytes + len(counts) * own[:1].nbytes + sum(r.nbytes for r in others)
    if work.sum() < _LEAST_WORK + moved // _BYTES_PER_ENTRY:
        return solve_block(update, block, others, own)
    bounds = gtp(work, len(shards)).searchsorted(np.arange(len(shards) + 1))
    pieces = {n: slice(a, b) for n, (a, b) in zip(shards, pairwise(bounds), strict=True) if a < b}
    fields, orders = dataclasses.asdict(update), {}
    for shard, piece in pieces.items():
        starts, stops = block.starts[piece], block.stops[piece]
        span = slice(starts.min(), stops.max())
        ranges = (starts - span.start).astype(np.uint32), narrowed(counts[piece])
        entries = narrowed(block.indices[span]), *_in_runs(block.values[span])
        orders[shard] = SolveBlock(type(update).__name__, fields, *ranges, *entries)
    answers = rounds.ask(orders, tuple[np.ndarray, float], dict(enumerate(others)))
    for piece, (rows, _) in zip(pieces.values(), answers, strict=True):
        require(rows.shape == (piece.stop - piece.start, own.shape[1]), "wrong rows")
        own[block.slices[piece]] = rows
    return sum(summary for _, summary in answers)


def _in_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and length of each run of equal ones."""
    firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    return values[firsts], narrowed(np.diff(firsts, append=len(values)))
