"""Between one mode's stored posteriors and the rows (slices, parts, components) of an estimate.

A stored row has its stamp and then, each `rank` long: the square root of the precision that entries
gave; and the centre and the root of what entries before its epoch told. `columns` has the column of
each component, and the terms are those of `kernels.posteriors`.
"""

import math

import numpy as np

from tensortide.kernels.jit import kernel

MEAN, VARIANCE, ROOT, CENTRE, PULL = range(5)
"""The parts of an estimate's row: its posterior, then its prior."""

EARLIER_CENTRE, EARLIER_ROOT, STORED_ROOT = range(3)
"""The parts of a row's past."""

EPOCH, STEP, STAMP = range(3)
"""The first columns of a stored row, and how many they are."""

_MOST_UNDONE = 4


@kernel
def recall(
    stored: np.ndarray,
    means: np.ndarray,
    unit: float,
    decay: np.ndarray,
    columns: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    expected: np.ndarray,
    noise: float,
    drift: float,
    epoch: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Rows with their last posteriors as their priors, and their pasts.

    `means` are the factor's rows, and `decay` the share of each row's evidence that is left. Each
    may have moved by `drift` times the prior's variance, and a new one starts as `expected`.
    """
    size, rank = len(columns), (stored.shape[1] - STAMP) // 3
    rows, pasts = np.empty((len(stored), PULL + 1, size)), np.empty((len(stored), 3, size))
    for i in range(len(stored)):
        for r in range(size):
            column, shrinkage = STAMP + columns[r], noise / variance[r]
            a, root = means[i, columns[r]] / unit, stored[i, column] * 1.0
            if a == 0:
                # A column is zeroed when it passes to a new component, which voids its evidence.
                a, root = mean[r], 0.0
            centre, earlier = stored[i, column + rank], stored[i, column + 2 * rank]
            if stored[i, EPOCH] < epoch:
                # A refit learns the shrinkage anew, so the snapshot is of the row without it.
                undone = shrinkage / max(root * root, shrinkage / _MOST_UNDONE)
                centre, earlier = a + undone * (a - mean[r]), root
            pasts[i, EARLIER_CENTRE, r], pasts[i, EARLIER_ROOT, r] = centre, earlier
            pasts[i, STORED_ROOT, r] = root

            precision = root * root * decay[i] + shrinkage
            precision = max(precision / (1 + drift / shrinkage * precision), shrinkage)
            rows[i, MEAN, r] = rows[i, CENTRE, r] = a = a if stored[i, EPOCH] else expected[r]
            rows[i, VARIANCE, r] = noise / precision
            rows[i, ROOT, r] = math.sqrt(precision - shrinkage)
            # The pull cancels the shrinkage, which the last posterior has had already.
            rows[i, PULL, r] = decay[i] * shrinkage * (a - expected[r])
    return rows, pasts


@kernel
def memorise(
    rows: np.ndarray,
    pasts: np.ndarray,
    unit: float,
    columns: np.ndarray,
    variance: np.ndarray,
    noise: float,
    stamp: tuple[int, int],
    stored: np.ndarray,
    means: np.ndarray,
) -> bool:
    """Fill in `stored` and `means`, which were zero. Returns whether the means are finite."""
    rank, are_finite = (stored.shape[1] - STAMP) // 3, True
    for i in range(len(rows)):
        stored[i, EPOCH], stored[i, STEP] = stamp
        for r in range(len(columns)):
            column, evidence = (
                STAMP + columns[r],
                noise / rows[i, VARIANCE, r] - noise / variance[r],
            )
            stored[i, column] = math.sqrt(max(evidence, 0))
            # Earlier evidence decays and drifts away as the rest does.
            left = min(rows[i, ROOT, r] / (pasts[i, STORED_ROOT, r] + 1e-150), 1)
            stored[i, column + rank] = pasts[i, EARLIER_CENTRE, r]
            stored[i, column + 2 * rank] = pasts[i, EARLIER_ROOT, r] * left
            means[i, columns[r]] = rows[i, MEAN, r] * unit
            are_finite &= math.isfinite(means[i, columns[r]])
    return are_finite


@kernel
def follow_new_rows(
    expected: np.ndarray,
    support: float,
    averaged: float,
    rows: np.ndarray,
    stored: np.ndarray,
    counts: np.ndarray,
) -> float:
    """Move the `expected` row, which has this much weight and is the mean of about so many rows,
    toward those that were not stored. They count by their entries. Returns its new weight."""
    new = added = 0
    for i in range(len(rows)):
        if not stored[i, EPOCH]:
            new, added = new + 1, added + counts[i]
    support = support * math.exp(-new / averaged) + added
    for r in range(len(expected) if new else 0):
        moved = 0.0
        for i in range(len(rows)):
            if not stored[i, EPOCH]:
                moved += counts[i] * (rows[i, MEAN, r] - expected[r])
        expected[r] += moved / support
    return support
