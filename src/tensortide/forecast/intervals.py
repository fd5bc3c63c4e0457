"""The range in which the value of a cell, or of a sum or mean of cells, is likely to fall."""

import numpy as np
from scipy import special

from tensortide.forecast.cells import CellForecast
from tensortide.forecast.outlook import Outlook
from tensortide.state.bounds import bounds
from tensortide.state.schema.forecast import ENTRIES, NOISE


def find_intervals(
    outlook: Outlook,
    forecast: CellForecast,
    positions: np.ndarray,
    is_forecast: np.ndarray,
    summed: float,
    coverage: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each value is the sum of `summed` cells. Errors of its two parts count as independent."""
    means, tails = forecast.from_factors, np.array([[1 - coverage], [1 + coverage]]) / 2
    if outlook.loss.domain == "binary":
        return tuple((forecast.values > 1 - tails).astype(np.float64))
    # A coverage near 0 rounds to the median itself.
    spreads = max(special.ndtri(tails.item(1)), 1e-16)
    sample = NOISE.find(outlook.model.state)
    values, predicted = np.ones((2, 1)) if sample is None else sample.T
    is_amount = (values >= 0).all() and (outlook.zeros or outlook.loss.domain != "real")
    is_count = is_amount and not outlook.loss.positive_only and (values % 1 == 0).all()
    if sample is None and not outlook.loss.discrete:
        return np.full(len(means), np.nan), np.full(len(means), np.nan)

    sizes, misses = np.maximum(means, 1e-300), values - predicted
    if not is_amount:
        deviation = np.quantile(np.abs(misses), coverage) / spreads
        variance = deviation**2 * _entries_among(outlook, summed) * (means != 0)
    elif outlook.loss.positive_only:
        variance = sizes**2 * np.mean((misses / np.maximum(predicted, 1e-300)) ** 2)
    else:
        # Weighted by its value, an entry's mean miss is variance over mean, whatever the zeros.
        variance = sizes * max(values @ misses, misses @ misses) / (values.sum() + 1e-300)
    if is_forecast.any():
        distinct, places = np.unique(positions[is_forecast], return_inverse=True)
        level = outlook.level(distinct, coverage)
        doubt = (level.high - level.low) / (2 * spreads)
        if outlook.zeros or is_amount:
            doubt = (doubt / (np.abs(level.values) + 1e-300)).clip(max=1)[places] * means[
                is_forecast
            ]
        else:
            doubt = doubt[places] * (means[is_forecast] != 0)
        variance[is_forecast] += np.nan_to_num(doubt) ** 2

    if is_count:
        chance = sizes / np.maximum(variance, sizes * (1 + 1e-6))
        successes = np.maximum(sizes * chance / (1 - chance), 1e-12)
        # The negative binomial's quantiles. `scipy.stats` has them too, but is slow to load.
        ends = np.ceil(special.nbdtrik(tails, successes, chance)) * (chance**successes < tails)
    elif is_amount:
        scale = np.maximum(variance / sizes, 1e-12 * sizes)
        ends = special.gammaincinv(np.maximum(sizes / scale, 1e-12), tails) * scale
    else:
        ends = means + special.ndtri(tails) * np.sqrt(variance)
    low = forecast.values - np.hypot(np.maximum(means - ends[0], 0), forecast.below)
    high = forecast.values + np.hypot(np.maximum(ends[1] - means, 0), forecast.above)
    least, most = bounds(outlook.model.state)
    if is_amount:
        low = np.maximum(low, np.minimum(forecast.values, 0))
    return low.clip(least, most), high.clip(least, most)


def _entries_among(outlook: Outlook, cells: float) -> float:
    """How many of so many cells usually have an entry in a window, and at least 1."""
    all_cells = np.prod(outlook.model.shape[:-1], dtype=np.float64)
    return max(1, cells * np.nanmean(outlook.history[:, ENTRIES]) / all_cells)
