"""Forecasts of cells: from the factors, and for tracked cells from their own history too."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from tensortide.forecast.forecaster import Forecaster, Mix, known_mean, thinned
from tensortide.forecast.outlook import STRIDE, Outlook, distinct_places
from tensortide.forecast.rules import median
from tensortide.state.bounds import bounds
from tensortide.state.decomposition import Decomposition
from tensortide.state.schema.forecast import ENTRIES, FIRST_CELL, NOISE, SUM, TRACKED, TRACKS_ALL

# A series is forecast by itself if it has had so many entries, and in such a share of the windows.
_LEAST_ENTRIES, _LEAST_SHARE = 4, 1 / 16
_SHARES = np.linspace(0, 1, 5)
_SERIES_AT_ONCE, _TARGETS_AT_ONCE = 32, 1024
# The rules may offer 0, but an event is never ruled out while the factors expect it.
_FLOOR = 1 / 8
# A series is intermittent if such a share of its windows are 0, and the rules typically miss an
# entry by such a share of it.
_LEAST_ZEROS, _LEAST_MISS = 1 / 20, 1 / 4
# In such a series, an entry counts as at most so many times the median one, or as much as bursts
# have reached in so many of so many stretches of the trials.
_LARGEST_ENTRY, _HABIT, _STRETCHES = 8, 3, 8
# A mean is out of date once the running sum of its misses strays by so many standard deviations.
_MOST_DRIFT = 2


class _Blend(NamedTuple):
    """For some series and a range of horizons, how their own forecasts and the factors' combine."""

    mix: Mix
    share: np.ndarray
    """Of the factors."""
    gain: np.ndarray
    rest: np.ndarray
    """The factors' forecast times `gain`, plus `rest`, has an intermittent series' mean."""


Blends = dict[Hashable, _Blend]


class CellForecast(NamedTuple):
    values: np.ndarray
    from_factors: np.ndarray
    """The part of each value that no tracked series stands for."""
    below: np.ndarray
    above: np.ndarray
    """How far the interval of the tracked part reaches on each side."""


class _Groups(NamedTuple):
    """The tracked cells that share their ids in some modes, where they make a usable series."""

    keys: np.ndarray
    """Of those ids, ascending."""
    cells: np.ndarray
    """The rows of one cell of each group."""
    values: np.ndarray
    """Their sums, (positions, groups)."""
    products: np.ndarray
    """The sums of their rows' products, (groups, rank)."""
    are_whole: bool
    """Whether the sums hold all that those ids have had, so that the factors add nothing."""


def forecast_cells(
    outlook: Outlook,
    ids: Mapping[int, np.ndarray],
    positions: np.ndarray,
    model_values: np.ndarray,
    coverage: float = 0.9,
    blends: Blends | None = None,
) -> CellForecast:
    """For a column of rows in each mode that is given, and what `time_rows` predict there.

    A caller that follows a model through its versions may keep `blends` for a while, to save time.
    """
    model, (distinct, places) = outlook.model, distinct_places(positions)
    _, scale, shift = outlook.at(distinct)
    if outlook.rows_are_amounts:
        scale = np.ones(len(distinct))
    values = model.expected(model_values) * scale[places] + shift[places]
    result = CellForecast(values, values.copy(), *np.zeros((2, len(values))))
    modes = tuple(sorted(ids))
    keys = _keys([ids[mode] for mode in modes], len(values))
    if _may_be_tracked(outlook, modes, keys) and (groups := _groups(outlook, modes)):
        found = _find(groups.keys, keys)
        found[positions <= outlook.origin] = -1
        cells = np.flatnonzero(found >= 0)
        asked, columns = np.unique(found[cells], return_inverse=True)
        for start in range(0, len(asked), _SERIES_AT_ONCE):
            chosen = asked[start : start + _SERIES_AT_ONCE]
            within = (columns >= start) & (columns < start + _SERIES_AT_ONCE)
            here, series = cells[within], columns[within] - start
            targets, lines = distinct_places(positions[here])
            parts = _tracked(outlook, modes, groups, chosen, targets, coverage, blends)
            replaced, own, result.below[here], result.above[here] = parts[:, lines, series]
            rest = (result.from_factors[here] - replaced) * (not groups.are_whole)
            result.from_factors[here] = rest * (np.abs(rest) > 1e-5 * np.abs(replaced))
            values[here] = own + result.from_factors[here]
    low, high = bounds(model.state)
    values.clip(low, min(high, 1) if outlook.loss.domain == "binary" else high, out=values)
    return result


def tracked_rows(outlook: Outlook, ids: Mapping[int, np.ndarray], mode: int) -> np.ndarray:
    """The rows of `mode` whose forecasts, beside one given row in other modes, may be their own."""
    groups = _groups(outlook, tuple(sorted({*ids, mode})))
    if groups is None:
        return np.arange(0)
    return groups.cells[(groups.cells[:, list(ids)] == [ids[n][0] for n in ids]).all(axis=1), mode]


def forecast_coords(model: Decomposition, coords: np.ndarray) -> np.ndarray:
    """For cells of a model that was fitted to indices, in time steps that it has not learnt."""
    outlook, steps = Outlook(model), coords[:, -1].astype(np.int64)
    product, ids = outlook.time_rows(steps), dict(enumerate(coords.T[:-1]))
    for mode, rows in ids.items():
        product *= model.rows(mode, rows)
    return forecast_cells(outlook, ids, steps, product.sum(axis=1)).values


def _tracked(
    outlook: Outlook,
    modes: tuple[int, ...],
    groups: _Groups,
    chosen: np.ndarray,
    targets: np.ndarray,
    coverage: float,
    blends: Blends | None,
) -> np.ndarray:
    """(4, targets, groups): the factors' forecast, the one to replace it, and its two margins."""
    name, products = (modes, groups.keys[chosen].tobytes()), groups.products[chosen].T

    def compute(targets: np.ndarray) -> np.ndarray:
        power = 2 if outlook.loss.domain == "binary" else 1
        forecaster = outlook.forecaster(groups.values[:, chosen], power)
        rows, scale, shift = outlook.at(targets)
        factors = outlook.model.expected(rows @ products) * scale[:, None] + shift[:, None]
        offers, result = forecaster.offers(targets), np.empty((4, *factors.shape))
        kept = outlook.remembered("blends", dict) if blends is None else blends
        for number, lines in forecaster.by_horizon(targets):
            if (name, number) not in kept:
                kept[name, number] = _blend(outlook, forecaster, number, products, power)
            mix, share, gain, rest = kept[name, number]
            own, modelled = (
                mix.apply(offers[:, lines], forecaster.weekdays(targets[lines])),
                factors[lines],
            )
            rival = gain * modelled + rest * scale[lines, None]
            own = np.where(np.isnan(own), rival, own + share * (rival - own))
            own = np.maximum(own, np.maximum(_FLOOR * gain * modelled, 0) + mix.least)
            _, _, low, high = mix.around(own, coverage)
            result[:, lines] = modelled, own, np.nan_to_num(own - low), np.nan_to_num(high - own)
        return result

    if len(targets) == 1:
        return outlook.remembered((name, targets.item(), coverage), lambda: compute(targets))
    starts = range(0, len(targets), _TARGETS_AT_ONCE)
    return np.hstack([compute(targets[start : start + _TARGETS_AT_ONCE]) for start in starts])


def _blend(
    outlook: Outlook, forecaster: Forecaster, number: int, products: np.ndarray, power: int
) -> _Blend:
    """The factors get the share that would have given the least error in the trials.

    The rules offer 0 for a series of rare events. There the factors are brought to the series'
    mean, and errors are squared, so that the blend is an expected value too.
    """
    mix = forecaster.mix(number)
    factors = outlook.model.expected(outlook.tried_rows(number) @ products)
    # Where the retained rows gave no forecast, they had no more to offer than a constant.
    occupancy = outlook.tried_occupancy(number)
    factors = np.where(np.isnan(factors), mix.size(), factors) * occupancy

    entries = np.where(mix.values > 0, mix.values, np.nan)
    zeros, miss = 1 - known_mean(np.sign(mix.values)), median(np.abs(mix.forecasts / entries - 1))
    is_intermittent = (zeros > _LEAST_ZEROS) & (miss > _LEAST_MISS) & (mix.least == 0)
    is_intermittent &= outlook.zeros
    peaks = [np.fmax.reduce(part, initial=0) for part in np.array_split(entries, _STRETCHES)]
    largest = np.maximum(_LARGEST_ENTRY * median(entries), np.sort(peaks, axis=0)[-_HABIT])
    values = np.where(is_intermittent & (mix.values > largest), largest, mix.values)
    mean, modelled = known_mean(values), factors.mean(axis=0)
    gain = np.divide(mean, modelled, np.ones(len(mean)), where=is_intermittent & (modelled > mean))
    rest = (mean - gain * modelled) / (np.mean(occupancy) or 1)
    shared = thinned(len(values), STRIDE)
    misses = np.nan_to_num(values[shared] - gain * factors - rest * occupancy)
    drift = np.abs(misses.cumsum(axis=0)).max(axis=0)
    is_intermittent &= drift <= _MOST_DRIFT * np.linalg.norm(misses, axis=0)
    gain, rest = np.where(is_intermittent, gain, 1), np.where(is_intermittent, rest, 0)
    factors = gain * factors + rest * occupancy

    own = mix.forecasts[shared]
    errors = np.abs(own + _SHARES[:, None, None] * (factors - own) - values[shared])
    errors **= np.where(is_intermittent, 2, power)
    share = _SHARES[np.nansum(errors, axis=1).argmin(axis=0)]
    # Misses from offers of 0 would make intervals around the mean far too wide.
    forecasts = mix.forecasts + is_intermittent * share * (mean - mix.forecasts)
    return _Blend(mix._replace(forecasts=forecasts), share, gain, rest)


def _may_be_tracked(outlook: Outlook, modes: tuple[int, ...], keys: np.ndarray) -> bool:
    """For a few cells, a look at their keys may spare reading the whole history."""
    tracked = TRACKED.find(outlook.model.state)
    if tracked is None or not len(tracked) or len(keys) > _TARGETS_AT_ONCE:
        return True
    known = outlook.remembered(
        ("keys", modes), lambda: np.sort(_keys([tracked[:, n] for n in modes], len(tracked)))
    )
    return bool((known.take(known.searchsorted(keys), mode="clip") == keys).any())


def _groups(outlook: Outlook, modes: tuple[int, ...]) -> _Groups | None:
    def compute() -> _Groups | None:
        model, tracked = outlook.model, TRACKED.find(outlook.model.state)
        can_sum = outlook.zeros and outlook.loss.additive
        if tracked is None or not (can_sum or len(modes) == model.order - 1):
            return None
        groups = _find_groups(outlook, modes)
        return groups if groups and len(groups.keys) else None

    return outlook.remembered(("groups", modes), compute)


def _find_groups(outlook: Outlook, modes: tuple[int, ...]) -> _Groups | None:
    model, tracked = outlook.model, TRACKED.get(outlook.model.state)
    # In a sparse stream, this cheap test leaves few cells.
    given = (~np.isnan(outlook.history[:, FIRST_CELL:])).sum(axis=0)[: len(tracked)]
    group = np.unique(_keys(list(tracked.T[list(modes)]), len(tracked)), return_inverse=True)[1]
    may_be_usable = np.bincount(group, given)[group] >= _LEAST_ENTRIES
    if not len(columns := np.flatnonzero(may_be_usable & (tracked[:, :-1] >= 0).all(axis=1))):
        return None
    tracked, entries = tracked[columns], outlook.history[:, ENTRIES, None]
    places = np.arange(outlook.first, outlook.origin + 1)[:, None] - outlook.offset
    is_own = (places >= tracked[:, -1]) & ~np.isnan(entries)
    values = np.where(is_own, outlook.history[:, FIRST_CELL + columns], np.nan)
    products = np.prod([model.rows(n, rows) for n, rows in enumerate(tracked.T[:-1])], 0, float)
    keys = _keys(list(tracked.T[list(modes)]), len(tracked))
    order = keys.argsort(kind="stable")
    keys, starts = np.unique(keys[order], return_index=True)

    def grouped(ufunc: np.ufunc, array: np.ndarray) -> np.ndarray:
        return ufunc.reduceat(array[:, order], starts, axis=1)

    is_given, is_known = grouped(np.logical_or, ~np.isnan(values)), grouped(np.logical_or, is_own)
    if outlook.zeros:
        # In a sum, a cell counts with its mean for the time before it was tracked.
        values = np.nan_to_num(values)
        values = np.where(is_own, values, values.sum(axis=0) / np.maximum(is_own.sum(axis=0), 1))
    values, given = np.where(is_known, grouped(np.add, values), np.nan), is_given.sum(axis=0)
    are_whole = len(modes) < model.order - 1 and TRACKS_ALL.get(model.state, False)
    if not modes and not _has_negatives(outlook):
        values, are_whole = np.where(entries == 0, 0, outlook.history[:, SUM, None]), True
        given, is_known = (entries > 0).sum(axis=0), ~np.isnan(entries)
    usable = given >= np.maximum(_LEAST_ENTRIES, _LEAST_SHARE * (is_known & (entries > 0)).sum(0))
    cells = tracked[order[starts[usable]], :-1]
    products = grouped(np.add, products.T).T[usable]
    return _Groups(keys[usable], cells, values[:, usable], products, are_whole)


def _has_negatives(outlook: Outlook) -> bool:
    """Then the history's totals, which are of magnitudes, are not the sums of the values."""
    sample = NOISE.find(outlook.model.state)
    in_sample = sample is not None and bool((sample[:, 0] < 0).any())
    return in_sample or bool((outlook.history[:, FIRST_CELL:] < 0).any())


def _keys(columns: list[np.ndarray], count: int) -> np.ndarray:
    """A 64-bit hash of each cell's rows. Cells that differ in one mode never share one."""
    keys = np.zeros(count, np.uint64)
    for rows in columns:
        keys = keys * np.uint64(0x9E3779B97F4A7C15) + rows.astype(np.uint64)
    return keys


def _find(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    places = np.minimum(known.searchsorted(keys), len(known) - 1)
    return np.where(known[places] == keys, places, -1)
