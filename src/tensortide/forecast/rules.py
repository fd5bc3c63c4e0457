"""The simple rules that a forecast is mixed from.

A case is an origin, the latest window that may be used, and a target after it. Arrays have the
series on their last axis, and NaN marks a value that is unknown or has no weight.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from tensortide.forecast.cycles import LAGS, Cycles

Read = Callable[[np.ndarray], np.ndarray]
"""From positions of any shape, the values of every series there."""

# The weight of a recent window beside the next newer: for the latest known, the last few, and all.
_FADING = np.array([1e-6, 0.6, 1.0])
# How much of a recent change moves each usual value. Many changes pass, so one takes only a part.
_PERSISTENCE = np.array([1, 1, 0.5])
# How far a value may pass all others, as a share of their range, before it counts as a spike.
_LEEWAY = 0.25


def apply_rules(
    cycles: Cycles, read: Read, first: int, origins: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """What each rule offers, (rules, cases, series). The targets may share one origin.

    The rules are three recent levels, their median and their trend line; and for each cycle its
    three usual values, each of them moved by the three recent changes, and its trend.
    """
    ages, lengths = cycles.recent[:, None], np.array(cycles.periods)[:, None]
    twins = cycles.twins(origins, targets)
    distinct, places = np.unique(np.append(origins - ages, twins), return_inverse=True)
    recent_places = places[: ages.size * len(origins)].reshape(-1, len(origins))
    usual = _usual_values(read(cycles.period_lags(distinct)))
    before = usual[:, :, recent_places]
    twin_places = places[recent_places.size :].reshape(twins.shape)
    ahead = usual[:, np.arange(len(lengths))[:, None], twin_places]
    recent = read(distinct)[recent_places]
    departures = _without_spikes(np.moveaxis(recent - before[-1], 1, 0))
    seasonal, recent = before[-1] + np.moveaxis(departures, 0, 1), _without_spikes(recent)
    memories, known = _memories(cycles), ~np.isnan(recent)
    # A trend is followed no further than the history is long.
    distance = np.minimum(targets - origins, origins - first + 1)

    [levels], age = _means(memories, known, recent), ages[:, :, None]
    mean_age, square, product = _means(memories[-1:], known, age, age * age, age * recent)
    slope = (mean_age * levels[-1] - product) / (square - mean_age**2 + 1e-9)
    line = levels[-1] + slope * (distance[:, None] + mean_age)
    rules = [np.stack(np.broadcast_arrays(*levels, median(recent), line[0]))]

    was, now = _means(memories, ~np.isnan(seasonal), before, seasonal)
    change, scale = np.where(np.isnan(was), 0, now - was), ahead[:, :, None]
    change *= _PERSISTENCE[:, None, None, None, None]
    # A change at a busy hour moves a quiet one only in proportion.
    is_quieter = (scale >= 0) & (scale < was) & ~(recent < 0).any(axis=0)
    moved = scale + change * np.divide(scale, was, np.ones(is_quieter.shape), where=is_quieter)
    drifting = ahead[0] + change[0, :, -1] * np.ceil(distance / lengths)[:, :, None]
    # A cycle that has not come round yet offers what the next shorter one does.
    shorter = rules[0][[2, 2, 2, *[0, 1, 2] * 3, 4]]
    for cycle in range(len(lengths)):
        own = np.concatenate([ahead[:, cycle], *moved[:, cycle], drifting[cycle, None]])
        rules.append(shorter := np.where(np.isnan(own), shorter, own))
    offers = np.concatenate(rules)
    return np.where(np.isnan(offers), shorter[2], offers)


@cache
def responses(cycles: Cycles) -> np.ndarray:
    """About how each rule's offer moves with new windows, in three rows: whose misses it follows,
    by what share of them, and how much the latest one counts among them."""
    periods, moved = len(cycles.periods), [*_PERSISTENCE.repeat(len(_FADING)), 1]
    memories = [0, 1, 2, 2, 2, *[2, 2, 2, *[0, 1, 2] * 3, 2] * periods]
    gains = np.array([1] * 5 + [0, 0, 0, *moved] * periods)
    # A rule that takes a part of a change sees it whole in the rule before it with its memory.
    leaders = np.arange(len(gains)) - len(_FADING) * ((gains > 0) & (gains < 1))
    return np.stack([leaders, gains, 1 / _memories(cycles).sum(axis=1)[memories]])


def drifts(cycles: Cycles, offers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From one case's offers, (periods, series): by how much a forecast misses a trend in the
    second round of each, which its rules take to be like the first."""
    offers, weights = (
        a[5:].reshape(len(cycles.periods), 13, a.shape[-1]) for a in (offers, weights)
    )
    return np.abs(offers[:, -1] - offers[:, 0]) * weights.sum(axis=1)


def _memories(cycles: Cycles) -> np.ndarray:
    return _FADING[:, None] ** np.arange(len(cycles.recent))


def _usual_values(lags: np.ndarray) -> np.ndarray:
    """The latest lag, the median of three, and the mean of all but the extremes."""
    count = (~np.isnan(lags)).sum(axis=0)
    lags = np.take_along_axis(lags, np.isnan(lags).argsort(axis=0, kind="stable"), axis=0)
    # One value alone is trusted only as far as twice what this and the shorter cycles have had.
    largest = np.fmax.accumulate(np.fmax.reduce(np.abs(lags[1:]), axis=0), axis=0)
    limit = np.where(np.isnan(largest), np.inf, 2 * largest)
    lags[0].clip(-limit, limit, out=lags[0])
    low, high, middle = np.fmin(*lags[:2]), np.fmax(*lags[:2]), lags[2].copy()
    for cycle, third in enumerate(middle):
        # Between two lags, the next shorter cycle has the casting vote.
        for vote in *middle[:cycle][-1:], (low[cycle] + high[cycle]) / 2:
            np.copyto(third, vote, where=np.isnan(third))
        third.clip(low[cycle], high[cycle], out=third)
    ordered = np.sort(lags, axis=0)
    inner = np.arange(1, LAGS)[:, None, None, None] < count - 1
    trimmed = np.where(inner, ordered[1:], 0).sum(axis=0) / np.maximum(count - 2, 1)
    return np.stack([lags[0], middle, np.where(count > 2, trimmed, middle)])


def _without_spikes(recent: np.ndarray) -> np.ndarray:
    """A value far from every other one along the first axis is brought nearer."""
    ordered, count = np.sort(recent, axis=0), (~np.isnan(recent)).sum(axis=0)
    low, high = ordered[1], np.take_along_axis(ordered, np.maximum(count - 2, 0)[None], axis=0)[0]
    room = _LEEWAY * (high - low)
    return np.where(count > 3, np.clip(recent, low - room, high + room), recent)


def median(values: np.ndarray) -> np.ndarray:
    count = (~np.isnan(values)).sum(axis=0)
    middle = np.stack([(count - 1) // 2, count // 2])
    return np.take_along_axis(np.sort(values, axis=0), middle, axis=0).mean(axis=0)


def _means(weights: np.ndarray, known: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    """Each array's weighted means where it is known, over the third axis from the end."""

    def sums(array: np.ndarray) -> np.ndarray:
        flat = weights @ array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])
        return flat.reshape(*flat.shape[:-1], *array.shape[-2:])

    total = sums(known.astype(np.float64))
    total[total == 0] = np.nan
    return [sums(np.where(known, array, 0)) / total for array in arrays]
