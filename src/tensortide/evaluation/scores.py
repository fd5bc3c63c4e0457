"""Scores of weighted predictions, and which of them suit which values."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.special import xlogy

from tensortide.core.losses import LOSSES, Loss
from tensortide.core.settings import Missing

Kind = Literal["numbers", "counts", "yes/no"]

SCORES: dict[Kind, tuple[str, ...]] = {
    "numbers": ("rmse", "mae"),
    "counts": ("deviance", "rmse", "auc"),
    "yes/no": ("log_loss", "rmse", "auc"),
}
"""The first decides which predictor is best; there, less is better."""

# A rate or a probability counts as at least this share of the mean, or one miss would be infinite.
_LEAST_SHARE = 1e-3


def kind_of(values: np.ndarray, missing: Missing, losses: list[Loss]) -> Kind:
    domains = {LOSSES[loss].domain for loss in losses}
    if ((values == 0) | (values == 1)).all() and "count" not in domains:
        return "yes/no"
    if "binary" in domains:
        return "yes/no"
    is_whole = missing == "zero" and (values >= 0).all() and (values % 1 == 0).all()
    return "counts" if is_whole or "count" in domains else "numbers"


def score(
    kind: Kind, values: np.ndarray, predictions: np.ndarray, weights: np.ndarray
) -> dict[str, float | None]:
    shares = weights / weights.sum()
    return {name: _FORMULAS[name](values, predictions, shares) for name in SCORES[kind]}


def _rmse(values: np.ndarray, predictions: np.ndarray, shares: np.ndarray) -> float:
    return float(np.sqrt(shares @ np.square(values - predictions)))


def _mae(values: np.ndarray, predictions: np.ndarray, shares: np.ndarray) -> float:
    return float(shares @ np.abs(values - predictions))


def _deviance(values: np.ndarray, predictions: np.ndarray, shares: np.ndarray) -> float:
    """The mean Poisson deviance."""
    rates = _floored(predictions, shares @ values)
    return float(2 * shares @ (xlogy(values, values / rates) - values + rates))


def _log_loss(values: np.ndarray, predictions: np.ndarray, shares: np.ndarray) -> float:
    mean, chances = shares @ values, predictions.clip(0, 1)
    given = np.where(values > 0, _floored(chances, mean), _floored(1 - chances, 1 - mean))
    return float(-shares @ np.log(given))


def _floored(predictions: np.ndarray, mean: float) -> np.ndarray:
    return np.maximum(predictions, _LEAST_SHARE * mean + 1e-300)


def auc(values: np.ndarray, predictions: np.ndarray, shares: np.ndarray) -> float | None:
    """The chance that a cell above zero is ranked over one at zero; None without both kinds."""
    ranks = np.unique(predictions, return_inverse=True)[1]
    yes, no = np.bincount(ranks, shares * (values > 0)), np.bincount(ranks, shares * (values == 0))
    if not (yes.any() and no.any()):
        return None
    return float(yes @ (no.cumsum() - no / 2) / (yes.sum() * no.sum()))


_FORMULAS: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], float | None]] = {
    "rmse": _rmse,
    "mae": _mae,
    "deviance": _deviance,
    "log_loss": _log_loss,
    "auc": auc,
}
