"""Picking the largest of many scores."""

import numpy as np

from tensortide.errors import InputError

_SAMPLE = 2**13


def check_count(k: int) -> None:
    if not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number, at least 1, not {k!r}")


def largest(scores: np.ndarray, k: int) -> np.ndarray:
    """The positions of the k largest scores above -inf, best first. A tie goes to the earlier."""
    check_count(k)
    # The k-th largest of a sample is a floor that few scores reach.
    sample = scores[:: max(1, len(scores) // max(_SAMPLE, 16 * k))]
    floor = np.sort(sample)[-k] if k < len(sample) else -np.inf
    found = np.flatnonzero(scores > floor)
    if len(found) < k and floor > -np.inf:
        found = np.append(found, np.flatnonzero(scores == floor)[:k])
    return found[np.argsort(-scores[found], kind="stable")[:k]]
