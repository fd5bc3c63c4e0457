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

P = {"gain": 2.0, "fade": 0.6, "spike": 3.0}


def apply_rules(
    cycles: Cycles, read: Read, first: int, origins: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """What each rule forecasts, (rules, cases, series). `first` is the earliest known position."""
    ages, lengths = cycles.recent, np.array(cycles.lengths)[:, None]
    recent_positions = origins - ages[:, None]
    # A target several rounds ahead is like its twin in the coming round.
    skipped = np.maximum(np.ceil((targets - origins) / lengths - 1e-9) - 1, 0)
    twins = cycles.earlier(targets, (skipped * lengths).round().astype(np.int64))
    distinct, places = np.unique(np.vstack([recent_positions, twins]), return_inverse=True)
    places = places.reshape(-1, len(origins))
    usual = _usual_values(read(cycles.lags(distinct)))
    recent = read(distinct)[places[: len(ages)]]
    before = usual[:, :, places[: len(ages)]]
    ahead = usual[:, np.arange(len(lengths))[:, None], places[len(ages) :]]
    recent = _without_spikes(recent, before[1])
    memories = _memories(len(ages))

    known = ~np.isnan(recent)
    levels = _means(memories, recent, known)
    middle = _median(np.sort(recent, axis=0), known.sum(axis=0))
    # A trend is followed no further than the history is long.
    distance = np.minimum(targets - origins, origins - first + 1)[:, None]
    spread = np.broadcast_to(ages[:, None, None], recent.shape)
    spread = spread - (mean_age := _means(memories[-1:], spread, known)[0])
    moments = [_means(memories[-1:], spread * other, known)[0] for other in (recent, spread)]
    line = levels[-1] - moments[0] / (moments[1] + 1) * (distance + mean_age)

    known = known & ~np.isnan(before)
    was, now = _means(memories, before, known), _means(memories, recent, known)
    change = np.nan_to_num(now - was)
    scale = ahead[:, :, None]
    is_amount = (scale >= 0) & (was > 0) & ~(recent < 0).any(axis=0)
    gain = np.where(is_amount, np.minimum(scale / (was + 1e-300), P["gain"]), 1)
    moved = scale + gain * change
    drifting = (
        ahead[0]
        + change[0, :, -1] * np.minimum(skipped + 1, np.ceil(distance.T / lengths))[:, :, None]
    )

    rules = [np.stack([*levels, middle, line])]
    shorter = np.stack([levels[-1]] * 3 + [*levels] * 3 + [line])
    for cycle in range(len(lengths)):
        own = np.concatenate([ahead[:, cycle], *moved[:, cycle], drifting[cycle, None]])
        shorter = np.where(np.isnan(own), shorter, own)
        rules.append(shorter)
    offers = np.concatenate(rules)
    return np.where(np.isnan(offers), shorter[2], offers)


def _usual_values(lags: np.ndarray) -> np.ndarray:
    """The latest lag, the median of three, and the mean of all but the extremes."""
    count = (~np.isnan(lags)).sum(axis=0)
    lags = np.take_along_axis(lags, np.isnan(lags).argsort(axis=0, kind="stable"), axis=0)
    latest, second, third = lags[:3].copy()
    # Where two lags disagree, the next shorter cycle has the casting vote.
    for cycle in range(len(latest)):
        vote = third[cycle - 1] if cycle else (latest[0] + second[0]) / 2
        last = np.where(np.isnan(third[cycle]), vote, third[cycle])
        low, high = np.fmin(latest[cycle], second[cycle]), np.fmax(latest[cycle], second[cycle])
        third[cycle] = np.maximum(
            low, np.minimum(high, np.where(np.isnan(last), (low + high) / 2, last))
        )
    ordered = np.sort(lags, axis=0)
    inner = np.arange(1, LAGS)[:, None, None, None] < count - 1
    trimmed = np.where(inner, ordered[1:], 0).sum(axis=0) / np.maximum(count - 2, 1)
    return np.stack([latest, third, np.where(count > 2, trimmed, third)])


def _without_spikes(recent: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """A value far from both its usual values and every other recent one counts as nearer."""
    ordered, count = np.sort(recent, axis=0), (~np.isnan(recent)).sum(axis=0)
    low, high = ordered[1], np.take_along_axis(ordered, np.maximum(count - 2, 0)[None], axis=0)[0]
    room = np.where(count > 3, P["spike"] * (high - low), 0)
    low = np.fmin(low, np.fmin.reduce(usual, axis=0, initial=np.inf))
    high = np.fmax(high, np.fmax.reduce(usual, axis=0, initial=-np.inf))
    return np.where(count > 3, np.clip(recent, low - room, high + room), recent)


def _median(ordered: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.take_along_axis(ordered, np.stack([(count - 1) // 2, count // 2]), axis=0).mean(0)


@cache
def _memories(count: int) -> np.ndarray:
    """Weights of the recent windows: the latest known, the last few, and all alike."""
    return np.array([1e-6, P["fade"], 1.0])[:, None] ** np.arange(count)


def _means(weights: np.ndarray, values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Weighted means of the known values over the third axis from the end."""
    flat = (*known.shape[:-2], known.shape[-2] * known.shape[-1])
    with np.errstate(invalid="ignore"):
        means = (weights @ np.where(known, values, 0).reshape(flat)) / (
            weights @ known.reshape(flat)
        )
    return means.reshape(*means.shape[:-1], *known.shape[-2:])
