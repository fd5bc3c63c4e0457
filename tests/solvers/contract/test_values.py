"""No solver is spoilt by one value, and each learns values of any scale."""

import numpy as np
import pytest

from support.solver_cases import (
    CASES,
    IDS,
    STEPS,
    cells,
    distance,
    error,
    feed,
    means,
    new_model,
    trained,
    window,
)

VALUED = [case for case in CASES if "bernoulli" not in new_model(case).settings.loss]
every_valued_case = pytest.mark.parametrize("case", VALUED)


@pytest.mark.parametrize(("at", "value"), [(0, 4294967295), (1, 1e15), (6, 65535)])
@every_valued_case
def test_an_overflow_spoils_nothing(case, at, value):
    model = feed(new_model(case), range(at))
    coords, values = window(model, at)
    values[3] = value
    assert model.partial_fit(coords, values).outliers.tolist() == [coords[3].tolist()]
    feed(model, range(at + 1, STEPS))
    assert not len(model.outliers)
    steps = range(STEPS - 4, STEPS)
    assert error(model, *steps) < 1.2 * error(trained(case), *steps)


@every_valued_case
def test_an_overflow_that_is_the_very_first_value_is_forgotten(case):
    model = new_model(case).partial_fit([[0, 0, 0]], [4294967295])
    feed(model, range(1, STEPS))
    assert model.shape == (IDS, IDS, STEPS)
    assert error(model, *range(STEPS - 4, STEPS)) < 0.3


@pytest.mark.parametrize("case", ["dtd", "gaussian", "poisson", "completion", "online-gcp"])
def test_a_new_level_is_learnt_from_its_first_window(case):
    model = trained(case)
    for step in range(STEPS, STEPS + 3):
        coords, values = window(model, step)
        assert not len(model.partial_fit(coords, 1e6 * values).outliers)
    assert distance(model.predict(cells(step)), 1e6 * means(model, cells(step))) < 0.4


@pytest.mark.parametrize("half_life", [None, 4])
@pytest.mark.parametrize("case", ["dtd", "gaussian", "completion", "online-gcp-unknown"])
def test_gaussian_float32_fits_tiny_values_as_it_does_others(case, half_life):
    settings = {"half_life": None if case == "dtd" else half_life}
    model, steps = new_model(case, **settings), range(STEPS - 4, STEPS)
    for step in range(STEPS):
        coords, values = window(model, step)
        model.partial_fit(coords, 1e-25 * values)
    coords = np.vstack([cells(step) for step in steps])
    found = distance(1e25 * model.predict(coords), means(model, coords))
    assert found < 1.2 * error(trained(case, **settings), *steps)
