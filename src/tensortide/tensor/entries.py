"""A batch of tensor entries in the one form that solvers, workers and kernels share."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tensortide.core.limits import MAX_IDS_PER_MODE
from tensortide.core.losses import Merge
from tensortide.kernels import sorting
from tensortide.kernels.threads import in_parallel, in_pieces, spans, thread_count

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
    modes = tuple(range(coords.shape[1]))
    rows, cells = _number_slices(coords, modes)
    values = values.astype(dtype)
    scratch_cells, scratch_values = np.empty_like(cells), np.empty_like(values)
    for mode in reversed(modes):
        if len(rows[mode]) > 1:
            _sort(cells, values, mode, modes, len(rows[mode]), scratch_cells, scratch_values)
            cells, values, scratch_cells, scratch_values = (
                scratch_cells,
                scratch_values,
                cells,
                values,
            )
    count = sorting.merge_duplicates(cells, values, modes, _MERGE_RULES[merge])
    return Entries(rows, cells[:count], values[:count])


def group_by_slice(entries: Entries, mode: int) -> Block:
    """All slices of a mode. Entries keep their order within a slice."""
    rows, cells, values = entries
    indices = np.empty((len(values), len(rows) - 1), np.uint32)
    grouped, slices = np.empty_like(values), len(rows[mode])
    bounds = _sort(cells, values, mode, _other_modes(len(rows), mode), slices, indices, grouped)
    return Block(np.arange(slices), bounds[:-1], bounds[1:], indices, grouped)


def weighted_by_step(entries: Entries, weights: np.ndarray) -> Entries:
    """Each entry times the weight of its time slice. The weights rise, to 1 at most."""
    if weights[0] == 1:
        return entries
    factors = weights.astype(entries.values.dtype)[entries.cells[:, -1]]
    return entries._replace(values=entries.values * factors)


@cache
def _other_modes(order: int, mode: int) -> tuple[int, ...]:
    return (*range(mode), *range(mode + 1, order))


def _number_slices(
    coords: np.ndarray, modes: tuple[int, ...]
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """`Entries.rows`, and `coords` as slice numbers."""
    coords = np.ascontiguousarray(coords)
    lows, lengths, total = sorting.measure_spans(coords, modes)
    # A look-up table is fastest, but its size must follow the batch and not the tensor.
    longest = min(2 * len(coords) + 2**13, MAX_IDS_PER_MODE)
    sparse = {}
    if total > longest and lengths.max() > longest:
        coords = coords.copy()
        for mode in np.flatnonzero(lengths > longest):
            sparse[mode], coords[:, mode] = np.unique(coords[:, mode], return_inverse=True)
        lows, lengths, total = sorting.measure_spans(coords, modes)
    cells, table = np.empty(coords.shape, np.uint32), np.zeros(total, np.uint32)
    in_pieces(sorting.mark_indices, _WORTH_A_THREAD, (coords, cells), modes, lows, lengths, table)
    indices, bounds = sorting.number_indices(lows, lengths, table)
    in_pieces(sorting.look_up, _WORTH_A_THREAD, (cells,), table)
    rows = [indices[start:stop] for start, stop in pairwise(bounds.tolist())]
    for mode, distinct in sparse.items():
        rows[mode] = distinct.astype(np.int64, copy=False)
    return tuple(rows), cells


def _sort(
    cells: np.ndarray,
    values: np.ndarray,
    mode: int,
    columns: tuple[int, ...],
    slices: int,
    *out: np.ndarray,
) -> np.ndarray:
    """A stable sort by one mode into the `out` cells and values. Returns the slices' bounds."""
    if len(values) <= _WORTH_A_THREAD:
        return sorting.sort_alone(cells, values, mode, columns, slices, *out)
    pieces = spans(len(values), max(_WORTH_A_THREAD, -(-len(values) // thread_count())))
    cursors = np.zeros((len(pieces), slices), np.uint32)
    jobs = [(cells[piece], values[piece], cursors[i]) for i, piece in enumerate(pieces)]
    in_parallel(lambda job: sorting.count_slices(job[0], mode, job[2]), jobs)
    bounds = sorting.counts_to_cursors(cursors)
    in_parallel(lambda job: sorting.scatter(job[0], job[1], mode, columns, job[2], *out), jobs)
    return bounds
