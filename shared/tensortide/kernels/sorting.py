"""Counting sorts and the passes around them, over cells (count, order) and their values."""

import numpy as np

from tensortide.kernels.jit import kernel

SUM, LATEST, LARGEST = range(3)


@kernel
def bounds(coords: np.ndarray, modes: tuple[int, ...]) -> np.ndarray:
    """The smallest and the largest index in each mode, (2, order)."""
    result = np.empty((2, len(modes)), np.int64)
    for mode in range(len(modes)):
        result[0, mode] = result[1, mode] = coords[0, mode]
    # In pieces that stay in cache from one mode to the next.
    for start in range(0, len(coords), 2048):
        piece = coords[start : start + 2048]
        for mode in range(len(modes)):
            low, high = result[0, mode], result[1, mode]
            for entry in range(len(piece)):
                low, high = min(low, piece[entry, mode]), max(high, piece[entry, mode])
            result[0, mode], result[1, mode] = low, high
    return result


@kernel
def number_slices(
    coords: np.ndarray, mode: int, low: int, high: int, cells: np.ndarray
) -> np.ndarray:
    """Return a mode's distinct indices, sorted, and put each entry's place among them in cells."""
    places = np.zeros(high - low + 1, np.uint32)
    for entry in range(len(coords)):
        cells[entry, mode] = offset = np.uint32(coords[entry, mode] - low)
        places[offset] = 1
    rows = np.flatnonzero(places)
    if len(rows) < len(places):
        for place in range(len(rows)):
            places[rows[place]] = place
        for entry in range(len(coords)):
            cells[entry, mode] = places[cells[entry, mode]]
    return rows + low


@kernel
def count_slices(cells: np.ndarray, mode: int, counts: np.ndarray) -> None:
    for entry in range(len(cells)):
        counts[cells[entry, mode]] += 1


@kernel
def counts_to_cursors(counts: np.ndarray) -> np.ndarray:
    """Turn counts (pieces, slices) into where each piece writes. Returns the slices' bounds."""
    pieces, slices = counts.shape
    starts = np.empty(slices + 1, np.int64)
    position = 0
    for i in range(slices):
        starts[i] = position
        for piece in range(pieces):
            counts[piece, i], position = position, position + counts[piece, i]
    starts[slices] = position
    return starts


@kernel
def scatter(
    cells: np.ndarray,
    values: np.ndarray,
    mode: int,
    columns: tuple[int, ...],
    cursors: np.ndarray,
    sorted_cells: np.ndarray,
    sorted_values: np.ndarray,
) -> None:
    """Move each entry's value and chosen columns to its slice's cursor, keeping their order."""
    for entry in range(len(cells)):
        target = cursors[cells[entry, mode]]
        cursors[cells[entry, mode]] = target + 1
        for k in range(len(columns)):
            sorted_cells[target, k] = cells[entry, np.uint64(columns[k])]
        sorted_values[target] = values[entry]


@kernel
def merge_duplicates(
    cells: np.ndarray, values: np.ndarray, modes: tuple[int, ...], rule: int
) -> int:
    """Merge equal neighbours in place, and return how many entries remain."""
    kept, merged = 0, np.float64(values[0])
    for entry in range(1, len(cells)):
        same = True
        for mode in range(len(modes)):
            same &= cells[entry, mode] == cells[kept, mode]
        value = np.float64(values[entry])
        if same:
            value = (
                merged + value if rule == SUM else value if rule == LATEST else max(merged, value)
            )
        else:
            kept += 1
        merged = value
        if kept != entry:
            for mode in range(len(modes)):
                cells[kept, mode] = cells[entry, mode]
            values[kept] = merged
    return kept + 1
