"""A batch of tensor entries in the one form that solvers, workers and kernels share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tensortide.kernels import sorting
from tensortide.kernels.threads import in_parallel, spans, thread_count
from tensortide.settings import Merge

_MERGE_RULES = {"sum": sorting.SUM, "latest": sorting.LATEST, "largest": sorting.LARGEST}
_WORTH_A_THREAD = 2**17


class Entries(NamedTuple):
    """Cells that are numbered within the batch, so that its cost ignores the tensor's size."""

    rows: tuple[np.ndarray, ...]
    """For each mode, the factor rows that the batch touches: int64, ascending. Slice i of the
    mode is row `rows[mode][i]`."""
    cells: np.ndarray
    """Slice numbers, uint32 (count, order)."""
    values: np.ndarray
    """In the model's dtype. Zeros that were given stay."""

    def coords(self) -> np.ndarray:
        """The cells as indices of the whole tensor."""
        return np.column_stack([rows[self.cells[:, n]] for n, rows in enumerate(self.rows)])


class Block(NamedTuple):
    """Entries grouped by slices of one mode: slices[i] has those from starts[i] to stops[i]."""

    slices: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    indices: np.ndarray
    """Each entry's slice in the other modes, uint32 (count, order - 1)."""
    values: np.ndarray


def gather_entries(
    coords: np.ndarray, values: np.ndarray, merge: Merge, dtype: DTypeLike
) -> Entries:
    """Sort one or more checked cells and merge duplicates. The arguments are left alone."""
    count, order = coords.shape
    modes = tuple(range(order))
    lows, highs = sorting.bounds(coords, modes).tolist()
    cells = np.empty((count, order), np.uint32)
    rows = tuple(_number_slices(coords, n, lows[n], highs[n], cells) for n in modes)
    values = values.astype(dtype)
    spare_cells, spare_values = np.empty_like(cells), np.empty_like(values)
    for mode in reversed(modes):
        if len(rows[mode]) > 1:
            _sort(Entries(rows, cells, values), mode, modes, spare_cells, spare_values)
            cells, values, spare_cells, spare_values = spare_cells, spare_values, cells, values
    count = sorting.merge_duplicates(cells, values, modes, _MERGE_RULES[merge])
    return Entries(rows, cells[:count], values[:count])


def group_by_slice(entries: Entries, mode: int) -> Block:
    """All slices of a mode. Entries keep their order within a slice."""
    count, order = entries.cells.shape
    indices, values = np.empty((count, order - 1), np.uint32), np.empty_like(entries.values)
    bounds = _sort(entries, mode, (*range(mode), *range(mode + 1, order)), indices, values)
    return Block(np.arange(len(bounds) - 1), bounds[:-1], bounds[1:], indices, values)


def _number_slices(
    coords: np.ndarray, mode: int, low: int, high: int, cells: np.ndarray
) -> np.ndarray:
    # A look-up table is fastest, but its size must follow the batch and not the mode.
    if high - low < 16 * len(coords) + 4096:
        return sorting.number_slices(coords, mode, low, high, cells)
    rows, cells[:, mode] = np.unique(coords[:, mode], return_inverse=True)
    return rows.astype(np.int64, copy=False)


def _sort(
    entries: Entries, mode: int, columns: tuple[int, ...], cells: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """A stable sort by one mode into `cells` and `values`. Returns the slices' bounds."""
    length = max(_WORTH_A_THREAD, -(-len(values) // thread_count()))
    pieces = spans(len(values), length)
    cursors = np.zeros((len(pieces), len(entries.rows[mode])), np.uint32)
    jobs = [(entries.cells[p], entries.values[p], cursors[i]) for i, p in enumerate(pieces)]
    in_parallel(lambda job: sorting.count_slices(job[0], mode, job[2]), jobs)
    bounds = sorting.counts_to_cursors(cursors)
    in_parallel(lambda job: sorting.scatter(*job[:2], mode, columns, job[2], cells, values), jobs)
    return bounds
