"""A batch of tensor entries in the one form that solvers, workers and kernels share."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tensortide.core.limits import MAX_IDS_PER_MODE
from tensortide.core.losses import Merge
from tensortide.kernels import sorting
from tensortide.kernels.threads import PIECE, in_parallel, in_pieces, spans, thread_count
from tensortide.tensor.large_sort import fits_a_key, sort_in_place

_MERGE_RULES = {"sum": sorting.SUM, "latest": sorting.LATEST, "largest": sorting.LARGEST}
_WORTH_A_THREAD, _WORTH_A_RADIX_SORT = 2**17, 2**19
_Result = TypeVar("_Result", covariant=True)


class _Opener(Protocol[_Result]):
    def open(self, entries: "Entries") -> _Result: ...


class Entries(NamedTuple):
    """Cells that are numbered within the batch, so that its cost ignores the tensor's size.

    They are the `backends.batch.Batch` that is whole and in this process.
    """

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

    def select(self, chosen: np.ndarray | slice) -> "Entries":
        """Those picked by a mask, by positions or by a slice. All `rows` stay, used or not."""
        return Entries(self.rows, self.cells[chosen], self.values[chosen])

    @property
    def nnz(self) -> int:
        return len(self.values)

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def block_solver(self) -> None:
        return None

    def open(self, backend: _Opener[_Result]) -> _Result:
        return backend.open(self)

    def add_up(self, function: Callable[..., _Result], *args: Any, **kwargs: Any) -> _Result:
        return function(self, *args)

    def collect(self, function: Callable[..., _Result], *args: Any, **kwargs: Any) -> list[_Result]:
        return [function(self, *args)]

    def revalued(self, function: Callable[..., np.ndarray], *args: Any, **kwargs: Any) -> "Entries":
        return Entries(self.rows, self.cells, function(self, *args).astype(self.dtype, copy=False))

    def astype(self, dtype: DTypeLike) -> "Entries":
        return Entries(self.rows, self.cells, self.values.astype(dtype, copy=False))

    def fetch(self) -> "Entries":
        return self

    def beside(self, entries: "Entries") -> "Entries":
        return entries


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
    return sort_entries(*number_slices(coords), values.astype(dtype), merge)


def sort_entries(
    rows: tuple[np.ndarray, ...], cells: np.ndarray, values: np.ndarray, merge: Merge
) -> Entries:
    """As `gather_entries`, for cells that are numbered. It overwrites them and the values."""
    modes = tuple(range(len(rows)))
    if len(values) > _WORTH_A_RADIX_SORT and fits_a_key(sizes := list(map(len, rows))):
        count = len(values)
        if sort_in_place(sizes, cells, values):
            count = sorting.merge_duplicates(cells, values, modes, _MERGE_RULES[merge])
        return Entries(rows, cells[:count], values[:count])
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


def sorted_by_slice(entries: Entries, mode: int) -> Entries:
    """A copy in the order of `group_by_slice`."""
    rows, cells, values = entries
    result = Entries(rows, np.empty_like(cells), np.empty_like(values))
    _sort(cells, values, mode, tuple(range(len(rows))), len(rows[mode]), *result[1:])
    return result


def group_into(entries: Entries, mode: int, indices: np.ndarray, grouped: np.ndarray) -> np.ndarray:
    """As `group_by_slice`, on one thread and into these arrays. Returns the slices' bounds."""
    rows, cells, values = entries
    others = _other_modes(len(rows), mode)
    return sorting.sort_alone(cells, values, mode, others, len(rows[mode]), indices, grouped)


def numbered_by(rows: tuple[np.ndarray, ...], coords: np.ndarray, values: np.ndarray) -> Entries:
    """A few cells in the slice numbers of a batch that has them."""
    cells = np.empty(coords.shape, np.uint32)
    for mode, touched in enumerate(rows):
        cells[:, mode] = touched.searchsorted(coords[:, mode])
    return Entries(rows, cells, values)


@cache
def _other_modes(order: int, mode: int) -> tuple[int, ...]:
    return (*range(mode), *range(mode + 1, order))


def number_slices(coords: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """`Entries.rows`, and `coords` as slice numbers."""
    coords, modes = np.ascontiguousarray(coords), tuple(range(coords.shape[1]))
    lows, lengths, total = _measure_spans(coords, modes)
    # A look-up table is fastest, but its size must follow the batch and not the tensor.
    longest = min(2 * len(coords) + 2**13, MAX_IDS_PER_MODE)
    sparse = {}
    if total > longest and lengths.max() > longest:
        coords = coords.copy()
        for mode in np.flatnonzero(lengths > longest):
            sparse[mode], coords[:, mode] = np.unique(coords[:, mode], return_inverse=True)
        lows, lengths, total = _measure_spans(coords, modes)
    cells, table = np.empty(coords.shape, np.uint32), np.zeros(total, np.uint32)
    in_pieces(sorting.mark_indices, _WORTH_A_THREAD, (coords, cells), modes, lows, lengths, table)
    indices, bounds = sorting.number_indices(lows, lengths, table)
    in_pieces(sorting.look_up, _WORTH_A_THREAD, (cells,), table)
    rows = [indices[start:stop] for start, stop in pairwise(bounds.tolist())]
    for mode, distinct in sparse.items():
        rows[mode] = distinct.astype(np.int64, copy=False)
    return tuple(rows), cells


def _measure_spans(
    coords: np.ndarray, modes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, int]:
    if len(coords) > PIECE:
        parts = in_pieces(sorting.measure_spans, PIECE, (coords,), modes)
        # The corners of each piece's box span what all cells do.
        ends = [lows + steps for lows, lengths, _ in parts for steps in (0, lengths - 1)]
        coords = np.array(ends, coords.dtype)
    return sorting.measure_spans(coords, modes)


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
