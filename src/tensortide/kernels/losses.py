"""The losses f(x, m) of a value x and a model value m.

Scalar functions that use only `math`, so that CPU and GPU kernels can share them. `loss` is a
number from `loss_code`.
"""

import math

from tensortide.core.limits import MAX_MAGNITUDE
from tensortide.core.losses import LOSSES, Loss
from tensortide.kernels.jit import inlined

GAUSSIAN, POISSON, POISSON_LOG, BERNOULLI_ODDS, BERNOULLI_LOGIT, GAMMA, BETA = range(len(LOSSES))
_NONNEGATIVE = tuple(loss.nonnegative for loss in LOSSES.values())
_LOGARITHMIC = tuple(loss.logarithmic for loss in LOSSES.values())

EPSILON = 1e-10
_LARGEST_EXPONENT = math.log(MAX_MAGNITUDE) + 1


def loss_code(loss: Loss) -> int:
    return list(LOSSES).index(loss)


@inlined
def needs_nonnegative(loss: int) -> bool:
    """Whether factors, and so m, must not be negative."""
    return _NONNEGATIVE[loss]


@inlined
def is_logarithmic(loss: int) -> bool:
    """Whether a mean of 0 lies at an infinite m."""
    return _LOGARITHMIC[loss]


@inlined
def value(loss: int, x: float, m: float) -> float:
    if loss == GAUSSIAN:
        return (x - m) * (x - m)
    if loss == POISSON:
        return m - x * math.log(m + EPSILON) if x else m
    if loss == POISSON_LOG:
        # Past any count that is accepted, eᵐ goes on along its tangent and cannot overflow.
        return _capped_exp(m) * (1 + max(m - _LARGEST_EXPONENT, 0.0)) - x * m
    if loss == BERNOULLI_ODDS:
        return math.log1p(m) - x * math.log(m + EPSILON) if x else math.log1p(m)
    if loss == BERNOULLI_LOGIT:
        return max(m, 0.0) + math.log1p(math.exp(-abs(m))) - x * m
    if loss == GAMMA:
        return x / (m + EPSILON) + math.log(m + EPSILON)
    return (x + m + EPSILON) / math.sqrt(m + EPSILON)


@inlined
def derivative(loss: int, x: float, m: float) -> float:
    """∂f/∂m."""
    if loss == GAUSSIAN:
        return 2 * (m - x)
    if loss == POISSON:
        return 1 - x / (m + EPSILON)
    if loss == POISSON_LOG:
        return _capped_exp(m) - x
    if loss == BERNOULLI_ODDS:
        return 1 / (1 + m) - x / (m + EPSILON)
    if loss == BERNOULLI_LOGIT:
        return 1 / (1 + _capped_exp(-m)) - x
    return (m + EPSILON - x) * curvature(loss, m)


@inlined
def curvature(loss: int, m: float) -> float:
    """The Fisher information: ∂²f/∂m² averaged over values x whose mean m predicts. Positive."""
    if loss == GAUSSIAN:
        return 2.0
    if loss == POISSON:
        return 1 / (m + EPSILON)
    if loss == POISSON_LOG:
        return _capped_exp(m)
    if loss == BERNOULLI_ODDS:
        return 1 / ((m + EPSILON) * (1 + m) * (1 + m))
    if loss == BERNOULLI_LOGIT:
        odds = math.exp(-abs(m))
        return odds / ((1 + odds) * (1 + odds))
    if loss == GAMMA:
        return 1 / ((m + EPSILON) * (m + EPSILON))
    return 0.5 / ((m + EPSILON) * math.sqrt(m + EPSILON))


@inlined
def model_value(loss: int, mean: float) -> float:
    """The m that predicts this mean, which is the best constant for values with that mean."""
    if loss == POISSON_LOG:
        return math.log(mean + EPSILON)
    if loss == BERNOULLI_ODDS:
        return mean / (1 - mean + EPSILON)
    if loss == BERNOULLI_LOGIT:
        return math.log((mean + EPSILON) / (1 - mean + EPSILON))
    return mean


@inlined
def least_value(loss: int, x: float) -> float:
    """f at an exact fit. What a loss has above this is its deviance."""
    return value(loss, x, model_value(loss, x))


@inlined
def _capped_exp(m: float) -> float:
    return math.exp(min(m, _LARGEST_EXPONENT))
