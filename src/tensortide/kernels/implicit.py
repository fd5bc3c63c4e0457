"""Confidence-weighted least squares for implicit feedback.

Every cell is pulled to 0 with the weight 1, and one with an entry also to 1, with its confidence c.
With z the product of a cell's rows in the other modes, a row solves

    (G + Σ c z zᵀ) row = Σ c z,

where the sums are over its entries and G, the Gram of all z plus a ridge, stands for all cells.
"""

import numpy as np

from tensortide.kernels.dense import ONE_LANE, TILE
from tensortide.kernels.history_entries import (
    age,
    likely_partners,
    new_table,
    note_partners,
    novelty,
    read_merged,
)
from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.micro_kernel import add_block
from tensortide.kernels.random import mix, uniform
from tensortide.kernels.rows import Lanes
from tensortide.kernels.vectors import (
    LANE,
    load,
    prefetch_ahead,
    prefetch_item,
    product,
    store,
    widen,
    zeros,
)
from tensortide.state.history import HEAD, LENGTH, LOG_COLUMNS, UNSOLVED

_START_SPREAD = 0.3
_MOST_TOLD_APART = 1023
_AHEAD = 8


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
def choose(
    slots: np.ndarray, rows: np.ndarray, share: float, most: int, row_cost: int, work: float
) -> np.ndarray:
    """Those of the rows that are to be solved now, which then count as solved.

    A row is due once its new cells are `share` of the partners that it had. It costs `row_cost`
    and up to `most` entries. If that adds up to more than `work`, the most new cells go first.
    """
    costs, totals = np.zeros(len(rows), np.int64), np.zeros(_MOST_TOLD_APART + 1, np.int64)
    for i, row in enumerate(rows):
        new, partners = slots[row, UNSOLVED], likely_partners(slots, row)
        if new and new >= share * (partners - novelty(slots, row) * new):
            costs[i] = min(int(partners), most) + row_cost
            totals[min(new, _MOST_TOLD_APART)] += costs[i]
    least = _MOST_TOLD_APART
    while least > 0 and totals[least] <= work:
        work -= totals[least]
        least -= 1
    due, count = np.empty(len(rows), np.int64), 0
    for i, row in enumerate(rows):
        growth = min(slots[row, UNSOLVED], _MOST_TOLD_APART)
        work -= costs[i] if growth == least else 0
        if costs[i] and (growth > least or (growth == least and work >= 0)):
            due[count], count, slots[row, UNSOLVED] = row, count + 1, 0
    return due[:count]


@kernel
def confidences(
    log: np.ndarray,
    first: int,
    slots: np.ndarray,
    rows: np.ndarray,
    width: int,
    partners: int,
    most: int,
    weight: float,
    newest: int,
    half_life: float,
    is_for_rankings: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The starts, stops, partners and confidences of each row's latest `most` merged entries.

    Rankings need no sums over a pair's entries, so they read only about as many as it takes.
    """
    reaches, total, longest = np.empty(len(rows), np.int64), 0, 0
    for i, row in enumerate(rows):
        share = min(most / max(likely_partners(slots, row), 1), 1) if is_for_rankings else 1
        reaches[i] = np.ceil(share * slots[row, LENGTH])
        total, longest = total + min(reaches[i], most), max(longest, reaches[i])
    indices, found = np.empty((total, partners), np.uint32), np.empty(total, np.float32)
    places, table = np.empty(longest, np.uint64), new_table(longest)
    ages, values = np.empty(longest, np.uint32), np.empty(longest, np.float32)
    words, bounds = log.reshape(-1), np.zeros(len(rows) + 1, np.int64)
    for i, row in enumerate(rows):
        if i + _AHEAD < len(rows):
            prefetch_item(words, LOG_COLUMNS * age(first, slots[rows[i + _AHEAD], HEAD]))
        head, merged = age(first, slots[row, HEAD]), (places, ages, values)
        distinct = read_merged(log, head, reaches[i], width, partners, newest, table, *merged)
        if reaches[i] == slots[row, LENGTH]:
            note_partners(slots, row, distinct)
        kept, faded_age, fading = min(distinct, most), -1, 0.0
        scale = weight * likely_partners(slots, row) / kept
        bounds[i + 1] = bounds[i] + kept
        for e in range(np.uint64(kept)):
            j = np.uint64(bounds[i + 1] - 1) - e
            indices[j, 0] = words[places[e]]
            for column in range(1, partners):
                indices[j, column] = words[places[e] + np.uint64(column)]
            if ages[e] != faded_age:
                faded_age, halvings = ages[e], min(ages[e] / half_life, 40.0)
                fading = scale * (1 / (1 + halvings) if is_for_rankings else np.exp2(-halvings))
            found[j] = fading if is_for_rankings else np.sqrt(values[e]) * fading
    return bounds[:-1], bounds[1:], indices[: bounds[-1]], found[: bounds[-1]]


@kernel
def start_rows(
    own: np.ndarray, slices: np.ndarray, names: np.ndarray, rank: int, mean: float, key: int
) -> bool:
    """Give random entries, drawn by their names, to those of the slices' rows that are zero, and
    tell if any was."""
    has_started = False
    for n, i in enumerate(slices):
        if own[i, 0] == 0 and not own[i].any():
            has_started = True
            for r in range(rank):
                own[i, r] = mean + _START_SPREAD * (uniform(mix(key, names[n]), r) - 0.5)
    return has_started
