from typing import get_args

import numpy as np
import pytest

from tensortide.core.losses import Loss, expected_values
from tensortide.kernels import losses

STEP = 1e-6

each_loss = pytest.mark.parametrize("loss", get_args(Loss))


def slope(function, m):
    return (function(m + STEP) - function(m - STEP)) / (2 * STEP)


@each_loss
@pytest.mark.parametrize("x", [0.0, 1.0])
@pytest.mark.parametrize("m", [0.05, 0.8, 3.0])
def test_derivative_is_the_slope_of_the_value(loss, x, m):
    code = losses.loss_code(loss)
    expected = slope(lambda at: losses.value(code, x, at), m)
    assert losses.derivative(code, x, m) == pytest.approx(expected, rel=1e-6, abs=1e-8)


@each_loss
@pytest.mark.parametrize("mean", [0.02, 0.5, 0.9])
def test_the_model_value_of_a_mean_is_a_minimum_with_the_stated_curvature(loss, mean):
    code = losses.loss_code(loss)
    m = losses.model_value(code, mean)
    assert expected_values(loss, np.array([m])) == pytest.approx([mean])
    assert losses.derivative(code, mean, m) == pytest.approx(0, abs=1e-6)
    expected = slope(lambda at: losses.derivative(code, mean, at), m)
    assert losses.curvature(code, m) == pytest.approx(expected, rel=1e-6)


@each_loss
@pytest.mark.parametrize("m", [-1e30, -800.0, 0.0, 800.0, 1e30])
def test_extreme_model_values_stay_finite_and_above_an_exact_fit(loss, m):
    code = losses.loss_code(loss)
    m = abs(m) if losses.needs_nonnegative(code) else m
    results = losses.value(code, 1.0, m), losses.derivative(code, 1.0, m), losses.curvature(code, m)
    assert np.isfinite(results).all()
    assert results[0] >= losses.least_value(code, 1.0) - 1e-9
