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
from tensortide.tensor.entries import Block, number_slices

# In entries: what solving a row costs, and sending one to a shard, and the least worth a round.
_SOLVING, _SENDING, _LEAST_WORK = 100, 2, 2**18


def solve_on_shards(
    rounds: Rounds,
    shards: Sequence[int],
    update: Any,
    block: Block,
    others: tuple[np.ndarray, ...],
    own: np.ndarray,
) -> float:
    """Here after all if sending the other modes' rows would cost more. The rows are the same."""
    counts = block.stops - block.starts
    work = counts + _SOLVING
    if work.sum() < _LEAST_WORK:
        return solve_block(update, block, others, own)
    named, indices = number_slices(block.indices)
    if work.sum() < _LEAST_WORK + _SENDING * len(shards) * sum(map(len, named)):
        return solve_block(update, block, others, own)
    shared = {mode: others[mode].take(rows, axis=0) for mode, rows in enumerate(named)}
    bounds = gtp(work, len(shards)).searchsorted(np.arange(len(shards) + 1))
    pieces = {n: slice(a, b) for n, (a, b) in zip(shards, pairwise(bounds), strict=True) if a < b}
    fields, orders = dataclasses.asdict(update), {}
    for shard, piece in pieces.items():
        starts, stops = block.starts[piece], block.stops[piece]
        span = slice(starts.min(), stops.max())
        ranges = (starts - span.start).astype(np.uint32), counts[piece].astype(np.uint32)
        entries = narrowed(indices[span]), block.values[span]
        orders[shard] = SolveBlock(type(update).__name__, fields, *ranges, *entries)
    answers = rounds.ask(orders, tuple[np.ndarray, float], shared)
    for piece, (rows, _) in zip(pieces.values(), answers, strict=True):
        require(rows.shape == (piece.stop - piece.start, own.shape[1]), "wrong rows")
        own[block.slices[piece]] = rows
    return sum(summary for _, summary in answers)
