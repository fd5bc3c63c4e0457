"""Confidence-weighted least squares for implicit feedback.

Every cell is pulled to 0 with the weight 1, and one with an entry also to 1, with its confidence c.
With z the product of a cell's rows in the other modes, a row solves

    (G + Σ c z zᵀ) row = Σ c z,

where the sums are over its entries and G, the Gram of all z plus a ridge, stands for all cells.
"""

import numpy as np

from tensortide.kernels.dense import ONE_LANE, TILE, add_block
from tensortide.kernels.jit import kernel
from tensortide.kernels.random import mix, uniform
from tensortide.kernels.row_histories import age
from tensortide.kernels.rows import Lanes
from tensortide.kernels.vectors import LANE, load, prefetch_ahead, product, store, widen, zeros
from tensortide.state.history import COUNT, LAST

_START_SPREAD = 0.3


@kernel
def weighted_sums(
    starts: np.ndarray,
    stops: np.ndarray,
    indices: np.ndarray,
    confidences: np.ndarray,
    others: tuple[np.ndarray, ...],
    lanes: Lanes,
) -> np.ndarray:
    """For each slice, the upper blocks of Σ c z zᵀ, and below them Σ c z."""
    width, dtype = others[0].shape[1], others[0].dtype
    sums = np.zeros((len(starts), (width + 1) * width))
    tile, weighted = np.empty((TILE, width), dtype), np.empty((TILE, width), dtype)
    cross, transposed = np.zeros((width, width), dtype), weighted.T
    nothing = zeros(cross, ONE_LANE)
    for i in range(len(starts)):
        for first in range(starts[i], stops[i], TILE):
            count, target = min(TILE, stops[i] - first), zeros(tile, lanes)
            for e in range(count):
                prefetch_ahead(others, indices, first + e, lanes)
                z = product(others, indices, first + e, lanes)
                scaled = z * confidences[first + e]
                target += scaled
                store(tile, e, 0, z)
                store(weighted, e, 0, scaled)
            store(sums, i, width * width, load(sums, i, width * width, lanes) + widen(target))
            for r in range(0, width, LANE):
                for s in range(r, width, LANE):
                    add_block(cross, transposed, tile, r, s, count)
                    for k in range(r, r + LANE):
                        part = widen(load(cross, k, s, ONE_LANE))
                        store(sums, i, k * width + s, load(sums, i, k * width + s, ONE_LANE) + part)
                        store(cross, k, s, nothing)
    return sums


@kernel
def solve_rows(gram: np.ndarray, slices: np.ndarray, sums: np.ndarray, own: np.ndarray) -> None:
    """`gram` is (width, width) and positive definite, its padding included."""
    width = len(gram)
    upper, x = np.empty((width, width)), np.empty(width)
    for i in range(len(slices)):
        for r in range(width):
            x[r] = sums[i, width * width + r]
            for s in range(r - r % LANE, width, LANE):
                entry = load(gram, r, s, ONE_LANE) + load(sums, i, r * width + s, ONE_LANE)
                store(upper, r, s, entry)
        for k in range(width):
            reciprocal = 1 / upper[k, k]
            for r in range(k + 1, width):
                multiple = upper[k, r] * reciprocal
                x[r] -= multiple * x[k]
                for s in range(r - r % LANE, width, LANE):
                    entry = load(upper, r, s, ONE_LANE) - multiple * load(upper, k, s, ONE_LANE)
                    store(upper, r, s, entry)
        for k in range(width - 1, -1, -1):
            own[slices[i], k] = solved = x[k] / upper[k, k]
            for r in range(k):
                x[r] -= upper[r, k] * solved


@kernel
def confidences(
    entries: np.ndarray,
    bounds: np.ndarray,
    partners: int,
    most: int,
    newest: int,
    weight: float,
    half_life: float,
    fades_slowly: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bounds, partners and confidences of the latest `most` merged entries of each row."""
    kept = np.zeros(len(bounds), np.int64)
    for i in range(len(bounds) - 1):
        kept[i + 1] = kept[i] + min(bounds[i + 1] - bounds[i], most)
    indices, found = np.empty((kept[-1], partners), np.uint32), np.empty(kept[-1], np.float32)
    numbers = entries.view(np.float32)
    for i in range(len(bounds) - 1):
        share = (kept[i + 1] - kept[i]) / (bounds[i + 1] - bounds[i])
        for j in range(kept[i], kept[i + 1]):
            e = bounds[i + 1] - kept[i + 1] + j
            for column in range(partners):
                indices[j, column] = entries[e, column]
            halvings = min(age(entries[e, partners + LAST], newest) / half_life, 40.0)
            fading = 1 / (1 + halvings) if fades_slowly else np.exp2(-halvings)
            found[j] = weight * np.sqrt(numbers[e, partners + COUNT]) * fading / share
    return kept, indices, found


@kernel
def number_rows(
    rows: np.ndarray, count: int, numbers: np.ndarray, indices: np.ndarray, column: int
) -> int:
    """Replace a column of rows by their places in rows[:count], to which new ones are appended.

    `numbers` has the place of each row that is there, and anything for the others. Returns
    the new count.
    """
    for j in range(len(indices)):
        row = indices[j, column]
        if numbers[row] >= count or rows[numbers[row]] != row:
            numbers[row], rows[count] = count, row
            count += 1
        indices[j, column] = numbers[row]
    return count


@kernel
def start_rows(own: np.ndarray, rows: np.ndarray, rank: int, mean: float, key: int) -> None:
    """Give random entries to those of the first len(rows) that are zero."""
    for i, row in enumerate(rows):
        if own[i, 0] == 0 and not own[i].any():
            for r in range(rank):
                own[i, r] = mean + _START_SPREAD * (uniform(mix(key, row), r) - 0.5)
