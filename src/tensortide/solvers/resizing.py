"""Choosing the components of another rank, from the factors alone."""

from collections.abc import Sequence

import numpy as np

from tensortide.solvers.component_search.staleness import Staleness
from tensortide.solvers.poisson_em.merger import Merger
from tensortide.state.component_map import ComponentMap
from tensortide.state.factor import Factor

_SWEEPS = 20
# Relative to the diagonal. It pulls toward the last sweep, so it keeps components from cancelling.
_RIDGE = 1e-3


def resize_factors(factors: Sequence[Factor], rank: int, nonnegative: bool) -> ComponentMap:
    """For a solver that keeps no Grams or masses."""
    if rank > factors[0].rank:
        return raised(factors[0].rank, rank, len(factors))
    rows = [factor.dense().astype(np.float64) for factor in factors]
    return merged(rows, rank) if nonnegative else projected([a.T @ a for a in rows], rank)


def raised(old: int, rank: int, order: int) -> ComponentMap:
    return ComponentMap.selecting(np.where(np.arange(rank) < old, np.arange(rank), -1), old, order)


def eliminate(
    cosines: np.ndarray, time: np.ndarray, rank: int, discounts: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Backward elimination: the others take over what they can, through their time rows.

    `cosines` are between the components' ids, and `time` is the Gram that time has if those have
    norm 1. Returns the matrix by which the time rows change, and a mask of the components kept.
    """
    size = len(time)
    inverse = np.linalg.inv(cosines + 1e-4 * np.eye(size))
    # Among components that cost next to nothing, the last goes first.
    tilt = (1e-4 * np.median(time.diagonal()) + 1e-10 * time.trace()) * np.linspace(1, 0, size)
    kept, costs, inflations = np.ones(size, bool), time.diagonal().copy(), inverse.diagonal().copy()
    # Each step changes the matrices by an outer product. Only the rows in use are updated.
    (given, takeovers), pivots = np.zeros((2, size - rank, size)), np.zeros(size - rank)
    for step in range(size - rank):
        losses = (discounts * costs)[kept] / inflations[kept] + tilt[kept]
        worst = np.flatnonzero(kept)[losses.argmin()]
        received = takeovers[:, worst]
        row, column = inverse[worst] - (received * pivots) @ takeovers, -received @ given
        column[worst] += 1
        overlaps, takeover = time @ column, row / row[worst]
        overlaps -= given @ overlaps @ takeovers
        costs += takeover * (takeover * overlaps[worst] - 2 * overlaps)
        inflations -= takeover * row
        given[step], takeovers[step], pivots[step], kept[worst] = (
            column,
            takeover,
            row[worst],
            False,
        )
    return np.eye(size) - given.T @ takeovers, kept


def projected(grams: list[np.ndarray], rank: int) -> ComponentMap:
    """The components that least squares misses most, fitted to all. `grams` are the modes'."""
    norms = np.sqrt(np.maximum([gram.diagonal() for gram in grams[:-1]], 0)) + 1e-20
    cosines = (np.array(grams[:-1]) / norms[:, :, None] / norms[:, None, :]).prod(axis=0)
    sizes = norms.prod(axis=0) + 1e-100
    mixing, kept = eliminate(cosines, grams[-1] * np.outer(sizes, sizes), rank)
    sources = _in_place(np.flatnonzero(kept))
    ids = ComponentMap.selecting(sources, len(kept), len(grams) - 1).matrices
    time = (mixing * sizes[:, None] / sizes)[:, sources]
    return _refined(grams, ComponentMap(sources, [*ids, time]))


def _refined(grams: list[np.ndarray], start: ComponentMap) -> ComponentMap:
    """Alternating least squares of the smaller model to the larger. Ids keep their norms."""
    matrices, time = list(start.matrices), len(grams) - 1
    for mode in _SWEEPS * list(range(time + 1)):
        others = [n for n in range(time + 1) if n != mode]
        cross = np.prod([grams[n] @ matrices[n] for n in others], axis=0)
        own = np.prod([matrices[n].T @ grams[n] @ matrices[n] for n in others], axis=0)
        ridge = _RIDGE * np.abs(own.diagonal()) + 1e-200
        solved = np.linalg.solve(own + np.diag(ridge), (cross + ridge * matrices[mode]).T).T
        if mode < time:
            squares = (solved * (grams[mode] @ solved)).sum(axis=0)
            before = grams[mode].diagonal()[start.sources]
            norms = np.sqrt(
                np.divide(
                    squares, before, out=np.ones(len(before)), where=(squares > 0) & (before > 0)
                )
            )
            solved, matrices[time] = solved / norms, matrices[time] * norms
        matrices[mode] = solved
    return start._replace(matrices=matrices)


def merged(factors: list[np.ndarray], rank: int, masses: np.ndarray | None = None) -> ComponentMap:
    """Nonnegative components, joined so that every cell that was possible stays so.

    Their `masses` are their sums over all cells, unless given.
    """
    positive = [np.maximum(rows, 0) for rows in factors]
    sums = np.array([rows.sum(axis=0) for rows in positive]) + 1e-20
    masses = (sums.prod(axis=0) if masses is None else masses) + 1e-100
    roots = [
        np.sqrt((rows * masses / total).T, order="C")
        for rows, total in zip(positive, sums, strict=True)
    ]
    none_stale = Staleness(np.ones(len(masses)), np.zeros(len(masses), bool), 0)
    merger = Merger(roots, np.tile(masses, (len(roots), 1)))
    membership = merger.merge_down(rank, none_stale, masses)[0]
    sources = _in_place((membership * masses[:, None]).argmax(axis=0))
    membership = membership[:, membership[sources].argmax(axis=1)]
    shares = membership * masses[:, None] / (masses @ membership)
    ids = [shares * total[sources] / total[:, None] for total in sums[:-1]]
    sizes = sums[:-1].prod(axis=0)
    return ComponentMap(sources, [*ids, membership * sizes[:, None] / sizes[sources]])


def _in_place(kept: np.ndarray) -> np.ndarray:
    """These components, each at its own index if that is still there."""
    sources = np.arange(len(kept))
    sources[~np.isin(sources, kept)] = np.sort(kept[kept >= len(kept)])
    return sources
