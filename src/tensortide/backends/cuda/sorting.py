"""The sorts of `tensor.entries`, done on the GPU. They give the same entries in the same order."""

import math

import numpy as np
from numpy.typing import DTypeLike

from tensortide.backends.cuda.arrays import GpuArray, download, for_kernels, upload, xp
from tensortide.backends.cuda.device import DeviceBlock
from tensortide.core.losses import Merge
from tensortide.kernels.mttkrp import RUN
from tensortide.tensor.entries import Block, Entries
from tensortide.tensor.partitioning import cut_slices


def gather_on_device(
    coords: np.ndarray, values: np.ndarray, merge: Merge, dtype: DTypeLike
) -> Entries:
    rows, cells = _number_slices(upload(coords))
    order = _sorted_order(cells, [len(touched) for touched in rows])
    cells, ordered = cells[order], upload(values).astype(dtype)[order]
    is_first = xp.zeros(len(cells), bool)
    is_first[0] = True
    for column in cells.T:
        is_first[1:] |= column[1:] != column[:-1]
    if not is_first.all():
        cells, ordered = cells[is_first], _merged(ordered, is_first, merge)
    return Entries(rows, download(cells), download(ordered))


def group_on_device(cells: GpuArray, values: GpuArray, mode: int, slices: int) -> DeviceBlock:
    column = xp.ascontiguousarray(cells[:, mode])
    order = xp.argsort(column, kind="stable")
    bounds = download(xp.searchsorted(column[order], xp.arange(slices + 1, dtype=np.uint32)))
    indices = xp.empty((len(cells), cells.shape[1] - 1), np.uint32)
    for place, other in enumerate(n for n in range(cells.shape[1]) if n != mode):
        indices[:, place] = cells[:, other][order]
    block = Block(np.arange(slices), bounds[:-1], bounds[1:], indices, values[order])
    owners, starts, stops = map(upload, cut_slices(block, RUN))
    longest_first = xp.argsort(starts - stops, kind="stable")
    runs = xp.column_stack([owners, starts, stops - starts])[longest_first]
    # A shard's entries may leave slices empty, and a run needs an entry.
    runs = runs[runs[:, 2] > 0]
    return DeviceBlock(*map(for_kernels, (runs, indices, block.values)))


def _number_slices(coords: GpuArray) -> tuple[tuple[np.ndarray, ...], GpuArray]:
    rows, cells = [], xp.empty(coords.shape, np.uint32)
    for mode in range(coords.shape[1]):
        touched = xp.unique(coords[:, mode])
        cells[:, mode] = xp.searchsorted(touched, coords[:, mode])
        rows.append(download(touched.astype(np.int64)))
    return tuple(rows), cells


def _sorted_order(cells: GpuArray, sizes: list[int]) -> GpuArray:
    """A stable sort by as many of the last modes at once as fit in one integer."""
    order, stop = xp.arange(len(cells)), len(sizes)
    while stop:
        first = min(n for n in range(stop) if math.prod(sizes[n:stop]) < 2**63)
        keys = xp.zeros(len(cells), np.int64)
        for mode in range(first, stop):
            keys *= sizes[mode]
            keys += cells[:, mode]
        order, stop = order[xp.argsort(keys[order], kind="stable")], first
    return order


def _merged(values: GpuArray, is_first: GpuArray, merge: Merge) -> GpuArray:
    if merge == "latest":
        return values[xp.roll(is_first, -1)]
    cell_numbers = xp.cumsum(is_first) - 1
    if merge == "sum":
        return xp.bincount(cell_numbers, values.astype(np.float64)).astype(values.dtype)
    largest = values[is_first]
    xp.maximum.at(largest, cell_numbers, values)
    return largest
