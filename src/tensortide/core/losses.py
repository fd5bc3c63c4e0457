"""What each loss accepts and what its model values mean. Derivatives live with the kernels."""

import numpy as np
from numpy.typing import ArrayLike

from tensortide.core.limits import MAX_EVENTS_PER_WINDOW, MAX_MAGNITUDE
from tensortide.core.settings import Loss
from tensortide.errors import InputError


def as_values(loss: Loss, values: ArrayLike, count: int) -> np.ndarray:
    """`values` as an array of `count` numbers that the loss can take."""
    numbers = np.asarray(values)
    if numbers.shape != (count,):
        raise InputError(f"{count} cells need {count} values, not shape {numbers.shape}")
    if numbers.dtype.kind not in "biuf":
        raise InputError(f"values must be real numbers, not {numbers.dtype}")
    if count > MAX_EVENTS_PER_WINDOW:
        raise InputError(f"a batch holds at most {MAX_EVENTS_PER_WINDOW:,} entries")
    refused, wanted = refused_values(loss, numbers)
    if np.count_nonzero(refused):
        position = int(refused.argmax())
        raise InputError(f"values[{position}] is {numbers[position]}, but {wanted}")
    return numbers


def refused_values(loss: Loss, values: np.ndarray) -> tuple[np.ndarray, str]:
    """A mask of the values that the loss cannot take, and a sentence on what it does take."""
    # A Python float would be cast to the values' dtype, and is infinite in float16.
    largest = np.float64(MAX_MAGNITUDE)
    if loss.startswith("bernoulli"):
        accepted, wanted = (values == 0) | (values == 1), "0 or 1"
    elif loss in ("gamma", "beta"):
        accepted, wanted = values > 0, f"a number above 0, up to {MAX_MAGNITUDE:g}"
    elif loss.startswith("poisson"):
        accepted, wanted = values >= 0, f"a count from 0 to {MAX_MAGNITUDE:g}"
    else:
        accepted, wanted = values >= -largest, f"a number within ±{MAX_MAGNITUDE:g}"
    return ~(accepted & (values <= largest)), f"the {loss} loss takes {wanted}"


def expected_values(loss: Loss, model_values: np.ndarray) -> np.ndarray:
    """The mean of a cell on the data's scale. It never falls as the model value rises."""
    match loss:
        case "poisson-log":
            return np.exp(np.minimum(model_values, np.log(MAX_MAGNITUDE)))
        case "bernoulli-odds":
            return model_values / (1 + model_values)
        case "bernoulli-logit":
            return np.exp(-np.logaddexp(0, -model_values))
    return model_values
