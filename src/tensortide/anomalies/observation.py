"""What scoring needs of a window's entries: sums for each id, and a bounded number of cells.

Only this module passes over the entries, wherever they are. In each function, `left_out` marks the
slices whose entries do not count: those of muted ids and of other windows.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from tensortide.anomalies.judging import poisson_deviance
from tensortide.backends.batch import Batch
from tensortide.backends.summaries import sample
from tensortide.core.losses import Loss, expected_values
from tensortide.core.selection import largest
from tensortide.kernels.jit import kernel
from tensortide.kernels.mttkrp import model_values
from tensortide.kernels.rows import lanes_of
from tensortide.tensor.entries import Entries, numbered_by
from tensortide.tensor.entry_functions import BySlice, by_mode, entry_function

MOST_CELLS = 2**13
"""Of a larger window, only so many of the most unusual cells are judged one by one."""

AMOUNTS, CELLS, VALUES = range(3)
"""The columns of `slice_sums`."""

SPREADS_PER_MISS = 1.25
"""A standard deviation over the mean absolute deviation."""


class Residuals(NamedTuple):
    """Of given values from the model's, less the shift that all of them share."""

    centre: float
    spread: float
    sums: list[np.ndarray]
    """For each mode but time, by slice: of the model's values, and of the clipped residuals."""


class WindowSummary(NamedTuple):
    """One window, or what has come late for it."""

    sums: list[np.ndarray]
    """`slice_sums` of each mode but time."""
    total: float
    nnz: int
    mean: float
    cells: Entries
    """All, or the most unusual, with the batch's `rows`."""
    coords: np.ndarray
    """Their rows in each mode but time."""
    modelled: np.ndarray | None
    """What the model expects of each: a value for ratings, and else a share of the window. That is
    NaN where it is not needed."""
    lifts: np.ndarray | None
    """How many times as likely the model finds each cell as it would if ids met at random. Where
    that is NaN, it is left to the share."""
    residuals: Residuals | None

    @property
    def is_large(self) -> bool:
        return self.nnz > MOST_CELLS


def slice_sums(batch: Batch, left_out: list[BySlice], rated: bool) -> list[np.ndarray]:
    """For each mode, (slices, 3). An amount is a sum of magnitudes or, for ratings, a count."""
    return [part.values for part in batch.add_up(_slice_sums, left_out, rated)]


def all_cells(batch: Batch, left_out: list[BySlice]) -> Entries:
    return _kept(batch.fetch(), left_out)


def heaviest_cells(
    batch: Batch, left_out: list[BySlice], shares: list[np.ndarray], total: float
) -> Entries:
    """Those that most exceed what the usual shares of their ids would give them."""
    return _best(batch, batch.collect(_heaviest, left_out, by_mode(shares), total))


def furthest_cells(
    batch: Batch, left_out: list[BySlice], rows: list[np.ndarray], loss: Loss, centre: float
) -> Entries:
    """Those whose values lie furthest from the model's."""
    return _best(batch, batch.collect(_furthest, left_out, by_mode(rows), loss, centre))


def residuals_of(
    batch: Batch, left_out: list[BySlice], rows: list[np.ndarray], loss: Loss, least_spread: float
) -> Residuals:
    some = _kept(
        sample(batch, MOST_CELLS, 0) if batch.nnz > MOST_CELLS else batch.fetch(), left_out
    )
    centre, spread = 0.0, least_spread
    if some.nnz:
        misses = some.values - modelled_values(some, rows, loss)
        centre = float(np.median(misses))
        # The largest misses may be the anomaly.
        nearest = np.sort(np.abs(misses - centre))[: max(some.nnz * 19 // 20, 1)]
        spread = max(SPREADS_PER_MISS * float(nearest.mean()), least_spread)
    sums = batch.add_up(_residual_sums, left_out, by_mode(rows), loss, centre, spread)
    return Residuals(centre, spread, [part.values for part in sums])


def modelled_values(entries: Entries, rows: list[np.ndarray], loss: Loss) -> np.ndarray:
    return finite_expected(loss, model_values(entries.cells, tuple(rows), lanes_of(rows[0])))


def finite_expected(loss: Loss, sums: np.ndarray) -> np.ndarray:
    # One product that overflows must not spoil the records that later windows are held to.
    sums[~np.isfinite(sums)] = 0
    return expected_values(loss, sums)


def _kept(entries: Entries, left_out: list[BySlice]) -> Entries:
    for mode, is_left_out in left_out:
        entries = entries.select(~is_left_out[entries.cells[:, mode]])
    return entries


@entry_function
def _slice_sums(entries: Entries, left_out: list[BySlice], rated: bool) -> list[BySlice]:
    rows, cells, values = _kept(entries, left_out)
    bounds = [0, *accumulate(map(len, rows))]
    sums = np.zeros((bounds[-1], 3))
    _add_up(cells, values, np.array(bounds), rated, sums)
    return by_mode([sums[start:stop] for start, stop in pairwise(bounds)])


@kernel
def _add_up(
    cells: np.ndarray, values: np.ndarray, bounds: np.ndarray, rated: bool, sums: np.ndarray
) -> None:
    for entry in range(len(values)):
        value = values[entry]
        for mode in range(cells.shape[1]):
            place = bounds[mode] + cells[entry, mode]
            sums[place, AMOUNTS] += 1.0 if rated else abs(value)
            sums[place, CELLS] += 1.0 if rated or value else 0.0
            sums[place, VALUES] += value


@entry_function
def _residual_sums(
    entries: Entries,
    left_out: list[BySlice],
    rows: list[BySlice],
    loss: Loss,
    centre: float,
    spread: float,
) -> list[BySlice]:
    kept = _kept(entries, left_out)
    modelled = modelled_values(kept, [part.values for part in rows], loss) + centre
    # One wild value is its cell's anomaly, and not that of its ids.
    clipped = np.clip((kept.values - modelled) / spread, -4, 4)
    return by_mode(
        np.column_stack([np.bincount(slices, part, len(touched)) for part in (modelled, clipped)])
        for slices, touched in zip(kept.cells.T, kept.rows[:-1], strict=False)
    )


_Candidates = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Coordinates, values and priorities."""


@entry_function
def _heaviest(
    entries: Entries, left_out: list[BySlice], shares: list[BySlice], total: float
) -> _Candidates:
    kept = _kept(entries, left_out)
    expected = np.full(kept.nnz, total)
    for mode, of_slices in shares:
        expected *= of_slices[kept.cells[:, mode]]
    return _candidates(kept, _rises(kept.values, expected))


@kernel
def _rises(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    for i in range(len(values)):
        amount, usual = np.float64(abs(values[i])), max(expected[i], 1e-200)
        expected[i] = poisson_deviance(amount, usual) if amount > usual else 0.0
    return expected


@entry_function
def _furthest(
    entries: Entries, left_out: list[BySlice], rows: list[BySlice], loss: Loss, centre: float
) -> _Candidates:
    kept = _kept(entries, left_out)
    modelled = modelled_values(kept, [part.values for part in rows], loss)
    return _candidates(kept, np.abs(kept.values - modelled - centre))


def _candidates(entries: Entries, priorities: np.ndarray) -> _Candidates:
    chosen = largest(priorities, MOST_CELLS)
    return entries.select(chosen).coords(), entries.values[chosen], priorities[chosen]


def _best(batch: Batch, parts: list[_Candidates]) -> Entries:
    coords, values, priorities = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort(coords.T[::-1])
    chosen = order[np.sort(largest(priorities[order], MOST_CELLS))]
    return numbered_by(batch.rows, coords[chosen], values[chosen])
