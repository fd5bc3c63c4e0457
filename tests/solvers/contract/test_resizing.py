"""Every solver changes its rank, keeps what it has learnt and goes on."""

import numpy as np
import pytest

from support.solver_cases import (
    STEPS,
    cells,
    clone,
    distance,
    error,
    every_case,
    every_solver,
    feed,
    new_model,
    trained,
)
from support.states import assert_same_state
from tensortide.errors import InputError

PAST = np.vstack([cells(step) for step in range(STEPS)])


@every_case
def test_raising_changes_no_prediction_and_the_new_components_come_into_use(case):
    model = trained(case, rank=1)
    before = model.predict(PAST)
    assert model.resize(3).sources.tolist() == [0, -1, -1]
    assert (model.settings.rank, model.factors[0].shape[1]) == (3, 3)
    np.testing.assert_allclose(model.predict(PAST), before, rtol=1e-4, atol=1e-6)
    steps = range(STEPS, 2 * STEPS)
    assert error(feed(model, steps), *steps[-3:]) < 0.3


@every_case
def test_lowering_keeps_the_best(case):
    model = trained(case, rank=4)
    factors, components = model.factors, model.resize(2)
    for old, matrix, new in zip(factors, components.matrices, model.factors, strict=True):
        np.testing.assert_allclose(old @ matrix, new, rtol=1e-3, atol=1e-4)
    assert all(source == index or source >= 2 for index, source in enumerate(components.sources))
    assert error(model, *range(STEPS)) < 0.35
    assert error(feed(model, range(STEPS, STEPS + 4)), STEPS + 3) < 0.35


@pytest.mark.parametrize("ranks", [(20, 2), (1, 2)])
@every_solver
def test_a_resized_model_resumes_exactly_with_a_half_life_and_retired_rows(case, ranks):
    model = trained(case, half_life=None if case == "dtd" else 20.0)
    model.retain(4)
    before = model.predict(cells(STEPS - 1))
    for rank in ranks:
        model.resize(rank)
    if min(ranks) == 2:
        assert distance(model.predict(cells(STEPS - 1)), before) < 0.01
    twin = clone(model)
    assert_same_state(feed(twin, [STEPS]).state, feed(model, [STEPS]).state)


def test_the_same_rank_a_bad_rank_and_a_model_without_data():
    model = trained("poisson")
    assert model.resize(2).sources.tolist() == [0, 1]
    for rank in 0, 513, 2.5:
        with pytest.raises(InputError, match="rank"):
            model.resize(rank)
    assert_same_state(model.state, trained("poisson").state)
    model = new_model("poisson", rank=5)
    model.resize(2)
    assert_same_state(feed(model, range(STEPS)).state, trained("poisson").state)
