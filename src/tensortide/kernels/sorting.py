"""Counting sorts and the passes around them, over cells (count, order) and their values."""

import numpy as np

from tensortide.kernels.jit import kernel
from tensortide.kernels.vectors import prefetch_item

SUM, LATEST, LARGEST = range(3)
_AHEAD = 48
_FITS_IN_CACHE = 2**15


@kernel
def measure_spans(coords: np.ndarray, modes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, int]:
    """Each mode's smallest index, how many indices lie from there to its largest, and their sum."""
    lows, highs = coords[0].astype(np.int64), coords[0].astype(np.int64)
    # In pieces that stay in cache from one mode to the next.
    for start in range(0, len(coords), 2048):
        piece = coords[start : start + 2048]
        for mode in range(len(modes)):
            low, high = lows[mode], highs[mode]
            for entry in range(len(piece)):
                low, high = min(low, piece[entry, mode]), max(high, piece[entry, mode])
            lows[mode], highs[mode] = low, high
    spans = np.minimum(highs - lows, 2**48) + 1
    return lows, spans, spans.sum()


@kernel
def mark_indices(
    coords: np.ndarray,
    cells: np.ndarray,
    modes: tuple[int, ...],
    lows: np.ndarray,
    spans: np.ndarray,
    table: np.ndarray,
) -> None:
    """Flag the indices in use in `table`, which has the modes' spans one after another, and put
    their positions there in `cells`."""
    for entry in range(len(coords)):
        base = 0
        for mode in range(len(modes)):
            cells[entry, mode] = position = np.uint32(base + coords[entry, mode] - lows[mode])
            # Threads that only read a flag do not fight over its cache line.
            if not table[position]:
                table[position] = 1
            base += spans[mode]


@kernel
def number_indices(
    lows: np.ndarray, spans: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Replace the flags by slice numbers. Returns all modes' indices in use, and their bounds."""
    indices, bounds = np.empty(len(table), np.int64), np.zeros(len(lows) + 1, np.int64)
    position = count = 0
    for mode in range(len(lows)):
        for index in range(lows[mode], lows[mode] + spans[mode]):
            indices[count] = index
            used, table[position] = table[position], count - bounds[mode]
            count, position = count + used, position + 1
        bounds[mode + 1] = count
    return indices[:count].copy(), bounds


@kernel
def look_up(cells: np.ndarray, table: np.ndarray) -> None:
    flat = cells.reshape(-1)
    for i in range(len(flat)):
        flat[i] = table[flat[i]]


@kernel
def join_modes(
    cells: np.ndarray,
    joined: np.ndarray,
    radices: np.ndarray,
    columns: np.ndarray,
    modes: tuple[int, ...],
) -> None:
    """Each mode is a digit of its column of `joined`. The first of a column has a radix of 0."""
    for entry in range(len(cells)):
        number = np.uint64(0)
        for mode in range(len(modes)):
            number = number * radices[mode] + cells[entry, mode]
            joined[entry, columns[mode]] = number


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
    key = np.uint64(mode)
    prefetch_until = len(cells) - 2 * _AHEAD if len(cells) > _FITS_IN_CACHE else 0
    for entry in range(len(cells)):
        if entry < prefetch_until:
            prefetch_item(cursors, cells[np.uint64(entry + 2 * _AHEAD), key])
            coming = cursors[cells[np.uint64(entry + _AHEAD), key]]
            prefetch_item(sorted_cells, (coming + 1) * len(columns) - 1)
            prefetch_item(sorted_values, coming)
        target = cursors[cells[entry, key]]
        cursors[cells[entry, key]] = target + 1
        for k in range(len(columns)):
            sorted_cells[target, k] = cells[entry, np.uint64(columns[k])]
        sorted_values[target] = values[entry]


@kernel
def sort_alone(
    cells: np.ndarray,
    values: np.ndarray,
    mode: int,
    columns: tuple[int, ...],
    slices: int,
    sorted_cells: np.ndarray,
    sorted_values: np.ndarray,
) -> np.ndarray:
    """The three passes above in one call, for a batch too small to share among threads."""
    cursors = np.zeros((1, slices), np.uint32)
    count_slices(cells, mode, cursors[0])
    bounds = counts_to_cursors(cursors)
    scatter(cells, values, mode, columns, cursors[0], sorted_cells, sorted_values)
    return bounds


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
