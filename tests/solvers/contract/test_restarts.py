"""Every solver goes on, with what it has learnt, when a restart changes a setting."""

from itertools import permutations

import numpy as np
import pytest
from msgspec.structs import replace

from support.solver_cases import (
    CASES,
    IDS,
    SOLVER_CASES,
    STEPS,
    cells,
    distance,
    error,
    feed,
    new_model,
    trained,
)
from tensortide import StreamingCP
from tensortide.core.settings import GcpSettings, Settings
from tensortide.state.compatibility import _FIXED_SETTINGS
from tensortide.state.schema.gcp import RESERVOIR
from tensortide.state.schema.model import SETTINGS
from tensortide.state.schema.solvers import AGED_GRAM

# A restart goes from each value to each other one. None and 0 switch a setting off.
VALUES = {
    "forgetting": [0.7, 1.0],
    "half_life": [None, 20.0, 200.0],
    "max_iters": [None, 1, 3],
    "tol": [None, 0.0, 0.01],
    "seed": [0, 1],
    "gcp": [None, {}],
    "gcp.sampling": ["stratified", "semi-stratified"],
    "gcp.gradient_nonzeros": [None, 100, 300],
    "gcp.gradient_zeros": [None, 100, 300],
    "gcp.loss_nonzeros": [None, 100, 300],
    "gcp.loss_zeros": [None, 100, 300],
    "gcp.epoch_steps": [10, 30],
    "gcp.max_failures": [1, 5],
    "gcp.time_rate": [0.05, 0.2],
    "gcp.factor_rate": [None, 0.002, 0.02],
    "gcp.history_size": [0, 4, 128],
    "gcp.history_penalty": [None, 0.5, 2.0],
    "gcp.history_decay": [0.9, 1.0],
    "gcp.factor_penalty": [0.0, 0.001, 0.01],
    "gcp.time_penalty": [None, 0.0, 0.01],
    "gcp.warm_start": [4, STEPS + 2, 100],
}


def argument(case, name, value):
    table, _, key = name.partition(".")
    return {table: CASES[case][table] | {key: value} if key else value}


def restarts():
    for case in SOLVER_CASES:
        for name, values in VALUES.items():
            # The gcp table is read by one solver, whichever loss it serves.
            if name.startswith("gcp") and case != "online-gcp":
                continue
            if (case, name) != ("dtd", "half_life"):
                yield from ((case, name, *change) for change in permutations(values, 2))


def test_every_setting_that_may_change_is_tried():
    names = {*Settings.__struct_fields__, *(f"gcp.{n}" for n in GcpSettings.__struct_fields__)}
    assert set(VALUES) == names - set(_FIXED_SETTINGS)


@pytest.mark.parametrize(("case", "name", "old", "new"), list(restarts()), ids=str)
def test_a_model_goes_on_under_a_changed_setting(case, name, old, new):
    model = trained(case, **argument(case, name, old))
    past = np.vstack([cells(step) for step in range(STEPS)])
    learnt, settings = model.predict(past), new_model(case, **argument(case, name, new)).settings

    SETTINGS.set(model.state, settings)
    model = StreamingCP.from_state(model.state)
    assert model.settings == settings
    np.testing.assert_array_equal(model.predict(past), learnt)

    # The first window leaves out two users, whose rows then rest on the past alone.
    feed(model, [STEPS], users=IDS if settings.needs_every_cell else IDS - 2)
    left_out = past[:, 0] >= IDS - 2
    change_at_once = distance(model.predict(past[left_out]), learnt[left_out])
    feed(model, range(STEPS + 1, STEPS + 3))
    assert error(model, STEPS + 2) < 0.35
    # With no history, nothing is meant to hold the model to its past.
    if (name, new) != ("gcp.history_size", 0):
        assert change_at_once < 0.35
        assert distance(model.predict(past), learnt) < 0.3


def restarted(model, **settings):
    SETTINGS.set(model.state, replace(model.settings, **settings))
    return StreamingCP.from_state(model.state)


def test_a_half_life_that_comes_back_weighs_the_steps_in_between():
    model = feed(restarted(trained("gaussian", half_life=5.0), half_life=None), [STEPS, STEPS + 1])
    times = restarted(model, half_life=5.0).factors[-1]
    weights = 0.5 ** (np.arange(len(times))[::-1] / 5)
    np.testing.assert_allclose(AGED_GRAM.get(model.state)[:2, :2], times.T * weights @ times, 1e-4)


def test_a_history_size_of_0_leaves_no_history():
    model = restarted(trained("online-gcp"), gcp=GcpSettings(history_size=0))
    assert not len(RESERVOIR.get(model.state))
