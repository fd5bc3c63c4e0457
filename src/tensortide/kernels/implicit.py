"""Confidence-weighted least squares for implicit feedback.

Every cell is pulled to 0 with the weight 1, and one with an entry also to 1, with its confidence c.
With z the product of a cell's rows in the other modes, a row solves

    (G + Σ c z zᵀ) row = Σ c z,

where the sums are over its entries and G, the Gram of all z plus a ridge, stands for all cells.
"""

import numpy as np

from tensortide.kernels.dense import ONE_LANE, TILE
from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.micro_kernel import add_block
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


@inlined
def _packed(r: int) -> int:
    """Where row r of a lower triangle starts."""
    return r * (r + 1) >> 1


@kernel
def solve_rows(gram: np.ndarray, slices: np.ndarray, sums: np.ndarray, own: np.ndarray) -> float:
    """`gram` is (width, width) and positive definite, its padding included. Returns how far the
    rows lower the loss from that of zeros.

    Eight rows are solved at once, one in each lane, by L D Lᵀ. The right side is a further row of
    the triangle, and three spare ones let the elimination take four rows at a time.
    """
    width, gain = len(gram), 0.0
    lower, scaled = np.zeros((_packed(width + 4), LANE)), np.empty((width, LANE))
    right = _packed(width)
    for first in range(0, len(slices), LANE):
        count = min(LANE, len(slices) - first)
        for lane in range(LANE):
            i = first + min(lane, count - 1)
            for r in range(np.uint64(width)):
                lower[np.uint64(right) + r, lane] = sums[i, np.uint64(width * width) + r]
                at, source = r * (r + np.uint64(3)) // np.uint64(2), r * np.uint64(width)
                for s in range(r, np.uint64(width)):
                    lower[at, lane] = gram[r, s] + sums[i, source + s]
                    at += s + np.uint64(1)
        for j in range(width):
            _eliminate_column(lower, scaled, j, width)
        for j in range(width - 1, 0, -1):
            solved = load(lower, right + j, 0, ONE_LANE)
            for k in range(j):
                part = solved * load(lower, _packed(j) + k, 0, ONE_LANE)
                store(lower, right + k, 0, load(lower, right + k, 0, ONE_LANE) - part)
        for i in range(first, first + count):
            for r in range(width):
                own[slices[i], r] = lower[right + r, i - first]
                gain += own[slices[i], r] * sums[i, width * width + r]
    return gain


@inlined
def _eliminate_column(lower: np.ndarray, scaled: np.ndarray, j: int, width: int) -> None:
    """Columns before j hold L, and D on the diagonal. Make it so for this one."""
    pivot = load(lower, _packed(j) + j, 0, ONE_LANE)
    for k in range(j):
        entry = load(lower, _packed(j) + k, 0, ONE_LANE)
        weighted = entry * load(lower, _packed(k) + k, 0, ONE_LANE)
        store(scaled, k, 0, weighted)
        pivot -= entry * weighted
    store(lower, _packed(j) + j, 0, pivot)
    reciprocal = 1.0 / pivot
    for r in range(j + 1, width + 1, 4):
        a, b, c, d = _packed(r), _packed(r + 1), _packed(r + 2), _packed(r + 3)
        w, x = load(lower, a + j, 0, ONE_LANE), load(lower, b + j, 0, ONE_LANE)
        y, z = load(lower, c + j, 0, ONE_LANE), load(lower, d + j, 0, ONE_LANE)
        for k in range(j):
            by = load(scaled, k, 0, ONE_LANE)
            w, x = (
                w - by * load(lower, a + k, 0, ONE_LANE),
                x - by * load(lower, b + k, 0, ONE_LANE),
            )
            y, z = (
                y - by * load(lower, c + k, 0, ONE_LANE),
                z - by * load(lower, d + k, 0, ONE_LANE),
            )
        store(lower, a + j, 0, w * reciprocal)
        store(lower, b + j, 0, x * reciprocal)
        store(lower, c + j, 0, y * reciprocal)
        store(lower, d + j, 0, z * reciprocal)


@kernel
def confidences(
    rows: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    entries: np.ndarray,
    is_due: np.ndarray,
    partners: int,
    most: int,
    newest: int,
    weight: float,
    half_life: float,
    is_for_rankings: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The due rows, and the number, partners and confidences of the latest `most` of each one's
    merged entries."""
    due, kept, count = np.empty(len(rows), np.int64), np.zeros(len(rows) + 1, np.int64), 0
    for i in range(len(rows)):
        if is_due[i]:
            due[count], kept[count + 1] = i, kept[count] + min(stops[i] - starts[i], most)
            count += 1
    indices = np.empty((kept[count], partners), np.uint32)
    found, numbers = np.empty(kept[count], np.float32), entries.view(np.float32)
    for n in range(count):
        i, faded_age, fading = due[n], -1, 0.0
        scale = weight * (stops[i] - starts[i]) / (kept[n + 1] - kept[n])
        for j in range(kept[n], kept[n + 1]):
            e = stops[i] - kept[n + 1] + j
            for column in range(partners):
                indices[j, column] = entries[e, column]
            own_age = age(entries[e, partners + LAST], newest)
            if own_age != faded_age:
                faded_age, halvings = own_age, min(own_age / half_life, 40.0)
                fading = scale * (1 / (1 + halvings) if is_for_rankings else np.exp2(-halvings))
            found[j] = fading if is_for_rankings else np.sqrt(numbers[e, partners + COUNT]) * fading
        due[n] = rows[i]
    return due[:count], kept[1 : count + 1] - kept[:count], indices, found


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
def start_rows(own: np.ndarray, rows: np.ndarray, rank: int, mean: float, key: int) -> bool:
    """Give random entries to those of the first len(rows) that are zero, and tell if any was."""
    has_started = False
    for i, row in enumerate(rows):
        if own[i, 0] == 0 and not own[i].any():
            has_started = True
            for r in range(rank):
                own[i, r] = mean + _START_SPREAD * (uniform(mix(key, row), r) - 0.5)
    return has_started
