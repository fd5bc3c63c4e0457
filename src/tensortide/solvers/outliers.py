"""Keeping a few values that are out of all proportion, such as overflows, away from the solver.

Heavy tails have no wide gaps, and a new level has many values or comes again. So a value is an
outlier only if it is one of a few above a wide gap, and the gap widens each time that one is seen.
Where the tail has shown itself to be light, a lone value needs less of a gap.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.kernels.exponents import count_exponents
from tensortide.kernels.threads import in_pieces
from tensortide.state.schema.solvers import ValueRange
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import entry_function

_GAP, _LEAST_LONE_GAP, _GAP_AT_AN_END = 30.0, 5.0, 4.0
# Under a Pareto tail that is fitted to so many peaks, this share of new records clear the lone gap.
_PEAKS, _RECORDS_HELD = 16, 0.002
# What is left after each batch. A pause says nothing about values, so it does not count.
_LARGEST_KEPT, _WIDENING_KEPT = 2 ** (-1 / 256), 2 ** (-1 / 64)
_FEW, _FEW_SHARE = 16, 0.01
# A counter at the end of its type needs less of a gap, and is no new level however often it comes.
_INTEGER_ENDS = np.exp2([15, 16, 31, 32])
_VALUES_PER_JOB = 2**20


class Screening(NamedTuple):
    entries: Batch
    """With ordinary values in place of the outliers."""
    outliers: np.ndarray
    """Their coordinates."""
    seen: ValueRange
    """With this batch."""
    starts_over: bool = False
    """Whether the only nonzero value before this batch has turned out to be an outlier."""


def screen(
    entries: Batch, seen: ValueRange, expect: Callable[[np.ndarray], np.ndarray] | None
) -> Screening:
    """An outlier is cut to the batch's next largest value, or else replaced by what `expect`
    gives for its coordinates: NaN for the mean of the other values."""
    none = np.empty((0, len(entries.rows)), np.int64)
    top = max(entries.collect(_largest_magnitude))
    is_near = top <= _GAP_AT_AN_END * seen.largest
    gap = _GAP_AT_AN_END if is_near else _gaps(np.array([top]), seen).item()
    if top == 0 or (seen.values > 1 and top <= gap * seen.largest):
        return Screening(entries, none, _after(seen, top, 0))

    if seen.values == 1 and 0 < _GAP * seen.widening * top < seen.largest:
        afresh = ValueRange(widening=_widened(1.0, np.array([seen.largest])), values=1)
        return screen(entries, afresh, None)._replace(starts_over=True)

    counts = entries.add_up(_count_exponents)[:0:-1]
    count = int(counts.sum())
    # Outliers are a minority, but a batch of one or two values cannot outvote the past.
    minority = max((count - 1) // 2, min(count, 2 if seen.largest else 1))
    suspects = _above_a_gap(
        counts, min(gap, _GAP), min(minority, max(_FEW, int(_FEW_SHARE * count)))
    )
    coords, values = _largest_entries(entries, suspects + 1) if suspects else (none, np.empty(0))
    sizes = np.abs(values)
    below = np.maximum(np.append(sizes[1:], 0), seen.largest)[:suspects]
    gaps = np.flatnonzero((sizes[:suspects] > _gaps(sizes[:suspects], seen) * below) & (below > 0))
    if not len(gaps):
        return Screening(entries, none, _after(seen, top, count))

    stop = gaps[-1] + 1
    usual = sizes[stop] if stop < len(sizes) else seen.largest
    ordinary = np.sign(values[:stop]) * usual
    if expect:
        ordinary = expect(coords[:stop])
        if np.isnan(ordinary).any():
            others = entries.nnz - stop
            mean = entries.add_up(_sum_below, sizes[stop - 1]) / others if others else usual
            ordinary[np.isnan(ordinary)] = mean
    after = _after(seen, usual, count)
    after.widening = _widened(seen.widening, sizes[:stop])
    screened = entries.revalued(_replaced, sizes[stop - 1], coords[:stop], ordinary)
    return Screening(screened, coords[:stop], after)


def _above_a_gap(counts: np.ndarray, gap: float, most: int) -> int:
    """The most values that may lie above a gap, given their counts by falling exponent."""
    used = np.flatnonzero(counts)
    above = counts[used].cumsum()[np.diff(used, append=2 * len(counts)) >= int(np.log2(gap))]
    return int(above[above <= most].max(initial=0))


def _largest_entries(entries: Batch, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates and values of nonzero entries, by falling magnitude."""
    coords, values = map(np.concatenate, zip(*entries.collect(_largest, count), strict=True))
    order = np.lexsort((*coords.T[::-1], -np.abs(values)))[:count]
    return coords[order], values[order].astype(np.float64)


def _after(seen: ValueRange, largest: float, values: int) -> ValueRange:
    widening = 1.0 if largest > _GAP * seen.largest > 0 else seen.widening * _WIDENING_KEPT
    kept = max(largest, seen.largest * _LARGEST_KEPT)
    peaks = sorted(peak for peak in (*seen.peaks, largest) if 0 < peak <= 2 * kept)[-_PEAKS:]
    return ValueRange(kept, max(widening, 1.0), min(seen.values + values, 2), peaks)


def _widened(widening: float, sizes: np.ndarray) -> float:
    return widening if _is_integer_end(sizes).all() else widening * _GAP


def _gaps(sizes: np.ndarray, seen: ValueRange) -> np.ndarray:
    """How many times the next value each of a batch's largest has to be, to be an outlier."""
    gaps = np.where(np.arange(len(sizes)), _GAP, _lone_gap(seen.peaks))
    return np.where(_is_integer_end(sizes), _GAP_AT_AN_END, gaps * seen.widening)


def _lone_gap(peaks: list[float]) -> float:
    """By Hill's estimate of the tail, with its uncertainty."""
    if len(peaks) < _PEAKS:
        return _GAP
    spread = sum(math.log(peak / peaks[0]) for peak in peaks)
    exponent = spread * (_RECORDS_HELD ** (-1 / (_PEAKS - 1)) - 1)
    return max(math.exp(min(exponent, math.log(_GAP))), _LEAST_LONE_GAP)


def _is_integer_end(sizes: np.ndarray) -> np.ndarray:
    return (np.abs(sizes[..., None] / _INTEGER_ENDS - 1) < 1e-4).any(axis=-1)


@entry_function
def _largest_magnitude(entries: Entries) -> float:
    values = entries.values
    return max(values.item(values.argmax()), -values.item(values.argmin()))


@entry_function
def _count_exponents(entries: Entries) -> np.ndarray:
    kind, bits = np.finfo(entries.dtype), entries.values.view(f"i{entries.dtype.itemsize}")
    pieces = in_pieces(count_exponents, _VALUES_PER_JOB, (bits,), kind.nmant, 2**kind.nexp)
    return np.sum(pieces, axis=0)


@entry_function
def _largest(entries: Entries, count: int) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.abs(entries.values)
    chosen = np.argpartition(sizes, -min(count, len(sizes)))[-count:]
    largest = entries.select(chosen[sizes[chosen] > 0])
    return largest.coords(), largest.values


@entry_function
def _sum_below(entries: Entries, size: float) -> float:
    return float(entries.values.sum(dtype=np.float64, where=np.abs(entries.values) < size))


@entry_function
def _replaced(entries: Entries, size: float, coords: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`coords` are all the cells whose values reach `size`."""
    replacements = dict(zip(map(tuple, coords.tolist()), values.tolist(), strict=True))
    result, chosen = entries.values.copy(), np.flatnonzero(np.abs(entries.values) >= size)
    result[chosen] = [replacements[tuple(c)] for c in entries.select(chosen).coords().tolist()]
    return result
