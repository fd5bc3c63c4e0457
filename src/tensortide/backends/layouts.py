"""A large batch's entries, arranged so that threads can share the passes of one mode."""

from itertools import pairwise

import numpy as np

from tensortide.backends.interface import Reduction, Update
from tensortide.backends.parts import join_sums, join_update, reduce_part, update_part
from tensortide.kernels.threads import in_parallel, spans, thread_count
from tensortide.tensor.entries import Block, Entries, group_by_slice, group_into
from tensortide.tensor.partitioning import partition

Others = tuple[np.ndarray, ...]

# Each job holds the GIL for a moment, so there are no more jobs than keep many threads busy, unless
# their sums would not stay in cache.
_ENOUGH_JOBS, _SLICES_PER_JOB = 128, 2**12
# A tile has a piece of every slice. Its sums are added on one thread, or else by the pass itself.
_ENTRIES_PER_PIECE, _FEWEST_TILES = 256, 8
_ENTRIES_PER_ADDED_PIECE = 12
# The leading mode's rows in one tile take half of a second-level cache.
_TILE_BYTES = 2**18
_ENTRIES_PER_SHARED_SUM = 1024
_SLICES_PER_FINISH = 1024


class Partitioned:
    """A job has all entries of its slices, and finishes them."""

    def __init__(self, entries: Entries, mode: int, jobs: int) -> None:
        jobs = min(jobs, max(_ENOUGH_JOBS, len(entries.rows[mode]) // _SLICES_PER_JOB))
        # GTP keeps neighbouring slices together, which prefetching relies on.
        self._parts = partition(group_by_slice(entries, mode), jobs, "gtp")

    def sums(self, reduction: Reduction, others: Others, own: np.ndarray) -> np.ndarray:
        shares = in_parallel(lambda part: reduce_part(reduction, part, others, own), self._parts)
        return join_sums(self._parts, shares, len(own))

    def update(
        self, update: Update, others: Others, own: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        parts = self._parts
        shares = in_parallel(lambda part: update_part(update, part, others, own, prior), parts)
        return join_update(update, parts, shares, own, prior)


class Tiled:
    """A tile is a run of the sorted entries, and so reads few rows of the mode that leads.

    A job has a range of slices in a group of tiles. Only a pass that adds tiles up can take more
    than one in a group. Its ranges change no sum, so they may follow the number of threads.
    """

    def __init__(
        self, entries: Entries, mode: int, tiles: int, jobs: int, adds_tiles: bool
    ) -> None:
        pieces = spans(entries.nnz, -(-entries.nnz // tiles))
        indices = np.empty((entries.nnz, len(entries.rows) - 1), np.uint32)
        values = np.empty_like(entries.values)

        def sort(tile: slice) -> np.ndarray:
            return tile.start + group_into(entries.select(tile), mode, indices[tile], values[tile])

        bounds = np.array(in_parallel(sort, pieces))
        before = (bounds - bounds[:, :1]).sum(axis=0)
        groups = len(pieces)
        if adds_tiles:
            # Only groups can share a heavy slice among threads.
            heavy = 16 * int(np.diff(before).max()) // entries.nnz
            cheap = entries.nnz // (len(before) * _ENTRIES_PER_SHARED_SUM)
            groups, jobs = min(groups, max(cheap, heavy, 1)), 4 * thread_count()
        shares = np.linspace(0, entries.nnz, 1 + -(-min(jobs, _ENOUGH_JOBS) // groups))
        cuts = np.unique(np.r_[0, before.searchsorted(shares[1:-1]), len(before) - 1])
        self._groups = groups
        self._blocks = [
            Block(
                np.arange(a, b), own[:, a:b].ravel(), own[:, a + 1 : b + 1].ravel(), indices, values
            )
            for a, b in pairwise(cuts)
            for own in np.array_split(bounds, groups)
        ]

    def sums(self, reduction: Reduction, others: Others, own: np.ndarray) -> np.ndarray:
        shares = in_parallel(lambda block: reduction.reduce(block, others, own), self._blocks)
        for number, share in enumerate(shares):
            if number % self._groups:
                shares[number - number % self._groups] += share
        return np.concatenate(shares[:: self._groups])

    def update(
        self, update: Update, others: Others, own: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        return finish_all(update, self.sums(update, others, own), own, prior)


Layout = Partitioned | Tiled


def lay_out(
    entries: Entries, mode: int, jobs: int, row_bytes: int | None = None, leading: int = 0
) -> Layout:
    """For about so many jobs, from entries that are sorted by the `leading` mode. `row_bytes` is
    given for a pass that adds tiles up."""
    if mode == leading:
        return Partitioned(entries, mode, jobs)
    slices = len(entries.rows[mode])
    tiles = min(jobs, _ENOUGH_JOBS, entries.nnz // (slices * _ENTRIES_PER_PIECE))
    if row_bytes:
        wanted = max(
            len(entries.rows[leading]) * row_bytes // _TILE_BYTES, min(jobs, _FEWEST_TILES)
        )
        tiles = max(tiles, min(wanted, entries.nnz // (slices * _ENTRIES_PER_ADDED_PIECE)))
    if tiles >= (2 if row_bytes else _FEWEST_TILES):
        return Tiled(entries, mode, tiles, jobs, adds_tiles=bool(row_bytes))
    return Partitioned(entries, mode, jobs)


def finish_all(update: Update, sums: np.ndarray, own: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """`update.finish` for every slice of a mode."""

    def finish(piece: slice) -> np.ndarray:
        return update.finish(np.arange(piece.start, piece.stop), sums[piece], own, prior)

    first, *others = in_parallel(finish, spans(len(own), _SLICES_PER_FINISH))
    return sum(others, first)
