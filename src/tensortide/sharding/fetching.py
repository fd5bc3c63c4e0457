"""Bringing the shards' entries into one process, in few bytes and without sorting them again."""

from typing import NamedTuple

import numpy as np

from tensortide.core.positions import in_ranges
from tensortide.kernels.slice_sums import place_runs
from tensortide.sharding.codec import all_below, narrowed, require
from tensortide.sharding.placement import Placement
from tensortide.tensor.entries import Entries, sort_entries
from tensortide.tensor.entry_functions import entry_function


class SortedPart(NamedTuple):
    """One shard's entries, in order."""

    counts: np.ndarray
    """Of each of its slices of the first mode."""
    columns: list[np.ndarray]
    """Their slices of each other mode; none where it has only one."""
    values: np.ndarray


@entry_function
def sorted_part(entries: Entries) -> SortedPart:
    rows, cells, values = entries
    columns = [cells[: len(cells) * (len(rows[n]) > 1), n] for n in range(1, len(rows))]
    return SortedPart(
        narrowed(np.bincount(cells[:, 0])), list(map(narrowed, columns)), narrowed(values)
    )


def join_sorted(placement: Placement, parts: list[SortedPart], dtype: np.dtype) -> Entries:
    """Only the first mode's slices that several shards have need sorting."""
    rows, shards = placement.rows, list(zip(parts, placement.places.values(), strict=True))
    counts, holders = np.zeros((2, len(rows[0])), np.int64)
    for part, places in shards:
        _check(part, places)
        counts[places[0]] += part.counts
        holders[places[0]] += 1
    stops = counts.cumsum()
    cells, values = np.empty((stops[-1], len(rows)), np.uint32), np.empty(stops[-1], dtype)
    cursors = stops - counts
    for part, places in shards:
        columns = tuple(column.astype(np.uint32) for column in part.columns)
        own = part.counts.astype(np.int64), columns, part.values.astype(dtype), tuple(places)
        place_runs(*own, cursors, cells, values)
    if len(shared := np.flatnonzero(holders > 1)):
        if 2 * counts[shared].sum() > len(values):
            return sort_entries(rows, cells, values, "sum")
        mixed = in_ranges(stops[shared], counts[shared])
        _, cells[mixed], values[mixed] = sort_entries(rows, cells[mixed], values[mixed], "sum")
    return Entries(rows, cells, values)


def _check(part: SortedPart, places: list[np.ndarray]) -> None:
    counts, columns, values = part
    require(values.ndim == 1 and len(columns) == len(places) - 1, "wrong cells")
    require(all_below(counts, len(values) + 1) and len(counts) == len(places[0]), "wrong counts")
    require(counts.sum() == len(values), "wrong counts")
    for column, own in zip(columns, places[1:], strict=True):
        require(all_below(column, len(own)) and len(column) in (0, len(values)), "wrong cells")
