"""What each loss accepts and what its model values mean. Derivatives live with the kernels."""

from typing import Literal, NamedTuple

import numpy as np

from tensortide.core.limits import MAX_MAGNITUDE

Loss = Literal[
    "gaussian", "poisson", "poisson-log", "bernoulli-odds", "bernoulli-logit", "gamma", "beta"
]
Domain = Literal["binary", "positive", "count", "real"]
"""The values that a loss takes, from the fewest to all."""
Link = Literal["identity", "log", "odds", "logit"]
"""What a model value is of a cell's mean."""
Merge = Literal["sum", "latest", "largest"]
"""What becomes of several values for one cell."""


class LossProperties(NamedTuple):
    domain: Domain
    link: Link
    nonnegative: bool
    """Whether factors, and so model values, must not be negative."""
    merge: Merge
    """Where absent cells are zero."""

    @property
    def positive_only(self) -> bool:
        """Whether it refuses 0, so that an absent cell cannot be a zero."""
        return self.domain == "positive"

    @property
    def discrete(self) -> bool:
        """Whether values count events, so that their mean sets the least noise they can have."""
        return self.domain in ("binary", "count")

    @property
    def constant_variance(self) -> bool:
        """Whether the noise is the same whatever the mean."""
        return self.domain == "real"

    @property
    def logarithmic(self) -> bool:
        """Whether a mean of 0 lies at an infinite model value."""
        return self.link in ("log", "logit")

    @property
    def additive(self) -> bool:
        """Whether model values are amounts that can be summed over cells, absent ones too."""
        return self.link == "identity" and not self.positive_only


LOSSES: dict[Loss, LossProperties] = {
    "gaussian": LossProperties("real", "identity", nonnegative=False, merge="sum"),
    "poisson": LossProperties("count", "identity", nonnegative=True, merge="sum"),
    "poisson-log": LossProperties("count", "log", nonnegative=False, merge="sum"),
    "bernoulli-odds": LossProperties("binary", "odds", nonnegative=True, merge="largest"),
    "bernoulli-logit": LossProperties("binary", "logit", nonnegative=False, merge="largest"),
    "gamma": LossProperties("positive", "identity", nonnegative=True, merge="sum"),
    "beta": LossProperties("positive", "identity", nonnegative=True, merge="sum"),
}
"""In the order of the codes in `kernels.losses`."""


def refused_values(loss: Loss, values: np.ndarray) -> tuple[np.ndarray, str]:
    """A mask of the values that the loss cannot take, and a sentence on what it does take."""
    # A Python float would be cast to the values' dtype, and is infinite in float16.
    largest = np.float64(MAX_MAGNITUDE)
    match LOSSES[loss].domain:
        case "binary":
            accepted, wanted = (values == 0) | (values == 1), "0 or 1"
        case "positive":
            accepted, wanted = values > 0, f"a number above 0, up to {MAX_MAGNITUDE:g}"
        case "count":
            accepted, wanted = values >= 0, f"a count from 0 to {MAX_MAGNITUDE:g}"
        case "real":
            accepted, wanted = values >= -largest, f"a number within ±{MAX_MAGNITUDE:g}"
    return ~(accepted & (values <= largest)), f"the {loss} loss takes {wanted}"


def expected_values(loss: Loss, model_values: np.ndarray) -> np.ndarray:
    """The mean of a cell on the data's scale. It never falls as the model value rises."""
    match LOSSES[loss].link:
        case "identity":
            return model_values
        case "log":
            return np.exp(np.minimum(model_values, np.log(MAX_MAGNITUDE)))
        case "odds":
            return model_values / (1 + model_values)
        case "logit":
            return np.exp(-np.logaddexp(0, -model_values))
