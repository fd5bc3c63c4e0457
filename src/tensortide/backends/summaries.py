"""Sums, samples and weightings of a batch that do not depend on where its entries are."""

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.kernels import slice_sums
from tensortide.kernels.threads import PIECE, in_parallel, in_pieces
from tensortide.tensor.entries import Entries, gather_entries, numbered_by
from tensortide.tensor.entry_functions import BySlice, by_mode, entry_function


def slice_totals(batch: Batch) -> list[np.ndarray]:
    """For each mode, the sum of each slice's values, in float64."""
    return [totals.values for totals in batch.add_up(totals_by_slice)]


def slice_counts(batch: Batch) -> list[np.ndarray]:
    """For each mode, the number of entries in each slice."""
    return [counts.values for counts in batch.add_up(_counts_by_slice)]


def squared_norm(batch: Batch) -> float:
    return batch.add_up(sum_of_squares)


def sample(batch: Batch, count: int, key: int, with_largest: bool = False) -> Entries:
    """About `count` entries, in order and with the batch's `rows`. A cell's coordinates and `key`
    decide whether it is taken. `with_largest` adds the first of those largest in magnitude."""
    parts = batch.collect(_sample, count / batch.nnz, key, with_largest)
    coords, values, taken = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort(coords.T[::-1])
    if with_largest:
        taken[order[np.abs(values[order]).argmax()]] = True
    order = order[taken[order]]
    return numbered_by(batch.rows, coords[order], values[order])


def pair_totals(batch: Batch, first: int, second: int) -> Entries:
    """The batch summed over all but these two modes, in float64."""
    parts = batch.collect(_pair_totals, first, second)
    if len(parts) == 1:
        return parts[0]
    coords = np.concatenate([part.coords() for part in parts])
    return gather_entries(coords, np.concatenate([part.values for part in parts]), "sum", float)


def weighted_by_step(batch: Batch, weights: np.ndarray) -> Batch:
    """Each entry times the weight of its time slice."""
    if weights[0] == 1 and (len(weights) == 1 or (weights == 1).all()):
        return batch
    return batch.revalued(_weighted, BySlice(len(batch.rows) - 1, weights))


@entry_function
def totals_by_slice(entries: Entries) -> list[BySlice]:
    rows, cells, values = entries

    def of_mode(mode: int) -> np.ndarray:
        return slice_sums.totals(cells, values, mode, len(rows[mode]))

    modes = range(len(rows))
    return by_mode(in_parallel(of_mode, modes) if len(values) > PIECE else map(of_mode, modes))


@entry_function
def sum_of_squares(entries: Entries) -> float:
    return sum(in_pieces(slice_sums.sum_of_squares, PIECE, (entries.values,)))


@entry_function
def _counts_by_slice(entries: Entries) -> list[BySlice]:
    return by_mode(np.bincount(slices) for slices in entries.cells.T)


@entry_function
def _sample(
    entries: Entries, share: float, key: int, with_largest: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Coordinates, values, and which of them are in the sample whatever their size."""
    pieces = in_pieces(slice_sums.sample_cells, PIECE, (entries.cells,), entries.rows, share, key)
    taken = np.concatenate([found + number * PIECE for number, found in enumerate(pieces)])
    chosen = taken
    if with_largest and (largest := np.abs(entries.values).argmax()) not in taken:
        chosen = np.append(taken, largest)
    drawn = entries.select(chosen)
    return drawn.coords(), drawn.values, np.arange(len(chosen)) < len(taken)


@entry_function
def _pair_totals(entries: Entries, first: int, second: int) -> Entries:
    pairs = gather_entries(entries.cells[:, [first, second]], entries.values, "sum", float)
    return pairs._replace(rows=(entries.rows[first], entries.rows[second]))


@entry_function
def _weighted(entries: Entries, weights: BySlice) -> np.ndarray:
    factors = weights.values.astype(entries.dtype)
    return entries.values * factors[entries.cells[:, weights.mode]]
