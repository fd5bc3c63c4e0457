"""The alternating least squares of DTD, in the paper's notation.

Ã is a mode's previous factor, and A⁰ and A¹ are the old and the new rows of its next one.
`grams` is (order, 4, width, width) and holds, per mode, the matrices named below.
"""

import numpy as np

from tensortide.kernels.dense import (
    HIGH_RANK,
    ONE_LANE,
    add_cross,
    add_lower_gram,
    add_product,
    aligned_zeros,
    copy_row,
    invert_by_cholesky,
    invert_positive,
    mirror_lower,
    tile_height,
)
from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.vectors import LANE, load, store

ALL, OLD, CROSS, UNTOUCHED = range(4)
"""G = AᵀA, G⁰ = A⁰ᵀA⁰, H = ÃᵀA⁰, and U, the part of ÃᵀÃ from rows that the batch leaves out."""

TRANSFORM, OLD_INVERSE, NEW_INVERSE, IDLE = range(4)
"""A plan: T = μ ⊛H D⁻¹, D⁻¹, (⊛G)⁻¹, and in its first row 1 for each column to leave as it is."""

# Ridges are relative to the diagonal. T can reach 1 / ridge, and TᵀUT squares that, so a smaller
# one would blow up the rounding error of U.
_RIDGE, _NO_RIDGE = 1e-6, 1e-14
# How near a column may come to the span of the others before the ridge is needed.
_WORST_INFLATION = 1e5


@inlined
def _hadamard(out: np.ndarray, grams: np.ndarray, kind: int, skipped: int) -> None:
    flat = out.reshape(-1)
    flat[:] = 1.0
    for mode in range(len(grams)):
        if mode != skipped:
            gram = grams[mode, kind].reshape(-1)
            for i in range(len(flat)):
                flat[i] *= gram[i]


@kernel
def _invert(matrix: np.ndarray, rank: int) -> float:
    """Invert in place: exactly if that is safe, and else with a ridge. Returns the ridge."""
    original = matrix.copy()
    for ridge in _NO_RIDGE, _RIDGE:
        if rank <= HIGH_RANK:
            invert_positive(matrix, rank, ridge)
        if rank <= HIGH_RANK or invert_by_cholesky(matrix, rank, ridge):
            is_safe = True
            for r in range(rank):
                is_safe &= 0 <= matrix[r, r] * original[r, r] < _WORST_INFLATION
            if is_safe or ridge == _RIDGE:
                return ridge
        for i in range(rank):
            copy_row(matrix, i, original, i)
    # Rounding has left the matrix indefinite, which only elimination allows for.
    invert_positive(matrix, rank, _RIDGE)
    return _RIDGE


@kernel
def plan_update(
    grams: np.ndarray,
    mode: int,
    rank: int,
    forgetting: float,
    shrinkage: float,
    has_old: bool,
    has_new: bool,
) -> np.ndarray:
    """The matrices that turn a mode's MTTKRP into its rows.

    `shrinkage` adds that multiple of every component's squared norm to the loss.
    """
    width = grams.shape[2]
    plan, cross = aligned_zeros(4, width, width), np.empty((width, width))
    old, new = plan[OLD_INVERSE], plan[NEW_INVERSE]
    _hadamard(new, grams, ALL, mode)
    if has_old:
        _hadamard(old, grams, OLD, mode)
        _hadamard(cross, grams, CROSS, mode)
    for r in range(rank):
        new[r, r] *= 1 + shrinkage
        for s in range(width if has_old else 0):
            old[r, s] = new[r, s] - (1 - forgetting) * old[r, s]
            cross[r, s] *= forgetting
        # The loss does not depend on this column. Zeroing it would end the component for good.
        if new[r, r] <= 0:
            plan[IDLE, 0, r] = 1.0
        if new[r, r] <= 0 or not has_old:
            plan[TRANSFORM, r, r] = 1.0
    if has_new:
        _invert(new, rank)
    if has_old:
        diagonal = np.empty(rank)
        for r in range(rank):
            diagonal[r] = old[r, r]
        ridge = _invert(old, rank)
        for r in range(rank):
            # The ridge pulls old rows toward Ã. Toward zero, it would wear the history down.
            cross[r, r] += ridge * diagonal[r]
        add_product(plan[TRANSFORM], cross, old, rank, rank)
    return plan


@kernel
def solve_rows(
    plan: np.ndarray,
    rank: int,
    slices: np.ndarray,
    sums: np.ndarray,
    own: np.ndarray,
    prior: np.ndarray,
) -> np.ndarray:
    """A⁰ = ÃT + M⁰D⁻¹ and A¹ = M¹(⊛G)⁻¹, for these slices; `prior` is Ã and `sums` is M.

    Returns their A¹ᵀA¹, A⁰ᵀA⁰ and ÃᵀA⁰ and, in the first row of a fourth matrix, the column sums
    of M * A.
    """
    width, height = own.shape[1], tile_height(rank)
    summary, tiles = aligned_zeros(4, width, width), aligned_zeros(3, height, width)
    solved, mttkrp, previous = tiles[0], tiles[1], tiles[2]
    idle, inner = plan[IDLE], summary[3]
    old_count = int(np.searchsorted(slices, len(prior)))
    start = 0
    while start < len(slices):
        is_old = start < old_count
        count = min(height, (old_count if is_old else len(slices)) - start)
        for i in range(count):
            copy_row(mttkrp, i, sums, start + i)
            if is_old:
                copy_row(previous, i, prior, slices[start + i])
                for j in range(0, width, LANE):
                    store(solved, i, j, 0.0 * load(idle, 0, j, ONE_LANE))
            else:
                copy_row(solved, i, own, slices[start + i])
                for j in range(0, width, LANE):
                    kept = load(solved, i, j, ONE_LANE) * load(idle, 0, j, ONE_LANE)
                    store(solved, i, j, kept)
        add_product(solved, mttkrp, plan[OLD_INVERSE if is_old else NEW_INVERSE], count, rank)
        if is_old:
            add_product(solved, previous, plan[TRANSFORM], count, rank)
        for i in range(count):
            # There and back, so that the Grams are those of the rows as rounded.
            copy_row(own, slices[start + i], solved, i)
            copy_row(solved, i, own, slices[start + i])
            for j in range(0, width, LANE):
                term = load(mttkrp, i, j, ONE_LANE) * load(solved, i, j, ONE_LANE)
                store(inner, 0, j, load(inner, 0, j, ONE_LANE) + term)
        add_lower_gram(summary[OLD if is_old else ALL], solved, count, rank)
        if is_old:
            add_cross(summary[CROSS], previous, solved, count, rank)
        start += count
    mirror_lower(summary[ALL], rank if old_count < len(slices) else 0)
    mirror_lower(summary[OLD], rank if old_count else 0)
    return summary


@kernel
def record_update(
    grams: np.ndarray, mode: int, rank: int, has_old: bool, plan: np.ndarray, summary: np.ndarray
) -> None:
    """Set a mode's Grams from the summary of its touched rows, adding UT and TᵀUT for the rest."""
    width = grams.shape[2]
    whole, old, cross = grams[mode, ALL], grams[mode, OLD], grams[mode, CROSS]
    cross[:] = 0.0
    old[:] = 0.0
    if has_old:
        add_product(cross, grams[mode, UNTOUCHED], plan[TRANSFORM], rank, rank)
        add_cross(old, plan[TRANSFORM], cross, rank, rank)
    for r in range(rank):
        for s in range(width):
            cross[r, s] += summary[CROSS, r, s]
            old[r, s] += summary[OLD, r, s]
            whole[r, s] = old[r, s] + summary[ALL, r, s]


@kernel
def squared_norm(grams: np.ndarray, kind: int) -> float:
    """The sum of all modes' element-wise product: ‖[[A]]‖² for G, and ⟨[[Ã]], [[A⁰]]⟩ for H."""
    product = np.empty((grams.shape[2], grams.shape[2]))
    _hadamard(product, grams, kind, -1)
    return float(product.sum())


@kernel
def changing_loss(grams: np.ndarray, forgetting: float, summary: np.ndarray) -> float:
    """The loss less its constant terms, from the summary of the mode that was updated last."""
    loss = squared_norm(grams, ALL) + (forgetting - 1) * squared_norm(grams, OLD)
    return float(loss - 2 * forgetting * squared_norm(grams, CROSS) - 2 * summary[3, 0].sum())


@kernel
def normalising_scales(grams: np.ndarray) -> np.ndarray:
    """Scales (order, width) that move every column's norm into the last mode."""
    scales = np.ones((len(grams), grams.shape[2]))
    for mode in range(len(grams) - 1):
        for r in range(grams.shape[2]):
            if grams[mode, ALL, r, r] > 0:
                norm = np.sqrt(grams[mode, ALL, r, r])
                scales[mode, r] /= norm
                scales[-1, r] *= norm
    return scales
