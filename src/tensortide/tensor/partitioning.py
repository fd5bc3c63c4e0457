"""Sharing one mode's slices among partitions, whether threads or workers."""

from typing import Literal, NamedTuple

import numpy as np

from tensortide.kernels.balancing import gtp, mtp
from tensortide.kernels.mttkrp import RUN
from tensortide.tensor.entries import Block

Method = Literal["gtp", "mtp"]

# No assignment can balance slices that are large beside a partition's share, so they are split.
_PIECES_PER_SHARE = 8


class Part(NamedTuple):
    """One partition's share. Both blocks list their slices in ascending order."""

    whole: Block
    pieces: Block
    """Parts of heavy slices, whose sums have to be added to those of other partitions."""

    @property
    def size(self) -> int:
        return sum(int((block.stops - block.starts).sum()) for block in self)


def partition(block: Block, partitions: int, method: Method) -> list[Part]:
    """Exactly `partitions` parts, some perhaps empty. They share the block's entries."""
    counts = block.stops - block.starts
    longest = RUN * max(1, int(counts.sum()) // (partitions * _PIECES_PER_SHARE * RUN))
    source, starts, stops = cut_slices(block, longest)

    owners = (gtp if method == "gtp" else mtp)(stops - starts, partitions)
    groups = 2 * owners + (counts > longest)[source]
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.cumsum(np.bincount(groups, minlength=2 * partitions))[:-1])
    blocks = [
        Block(block.slices[source[chosen]], starts[chosen], stops[chosen], *block[3:])
        for chosen in members
    ]
    return [Part(*blocks[i : i + 2]) for i in range(0, len(blocks), 2)]


def cut_slices(block: Block, longest: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pieces of at most `longest` entries: their places in `block.slices`, starts and stops."""
    cuts = np.maximum(1, -((block.starts - block.stops) // longest))
    source = np.repeat(np.arange(len(cuts)), cuts)
    piece_number = np.arange(len(source)) - (np.cumsum(cuts) - cuts)[source]
    starts = block.starts[source] + piece_number * longest
    return source, starts, np.minimum(starts + longest, block.stops[source])
