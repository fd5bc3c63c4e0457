"""Settings that select each solver, and one small stream that all of them can learn.

Even users meet even items, and odd users odd items. Each of the two groups has its own rhythm.
"""

import functools

import numpy as np
import pytest

from support.states import copy_state
from tensortide import StreamingCP

RANK, IDS, STEPS = 2, 12, 12
_FEW_SAMPLES = {"gradient_nonzeros": 100, "gradient_zeros": 100}
_ONLINE_GCP = {"solver": "online-gcp", "gcp": _FEW_SAMPLES}
SOLVER_CASES = {
    "dtd": {"solver": "dtd"},
    "implicit": {"solver": "implicit"},
    "gaussian": {},
    "poisson": {"loss": "poisson"},
    "bernoulli-odds": {"loss": "bernoulli-odds"},
    "poisson-log": {"loss": "poisson-log"},
    "completion": {"missing": "unknown"},
    "gamma": {"loss": "gamma"},
    "online-gcp": {**_ONLINE_GCP, "loss": "poisson"},
}
# The same solvers under other losses, for the tests in which the loss makes a difference.
CASES = SOLVER_CASES | {
    "bernoulli-logit": {"loss": "bernoulli-logit"},
    "beta": {"loss": "beta"},
    "online-gcp-logit": {**_ONLINE_GCP, "loss": "bernoulli-logit"},
    "online-gcp-unknown": {**_ONLINE_GCP, "missing": "unknown"},
    "online-gcp-gamma": {**_ONLINE_GCP, "loss": "gamma"},
}
every_solver = pytest.mark.parametrize("case", SOLVER_CASES)
every_case = pytest.mark.parametrize("case", CASES)


def new_model(case, **settings):
    return StreamingCP(**{"rank": RANK, **CASES[case], **settings})


def cells(step, users=IDS, items=IDS):
    return np.insert(np.argwhere(np.ones((users, items))), 2, step, axis=1)


def means(model, coords):
    users, items, steps = coords.T
    if model.settings.solver == "implicit":
        # It fits whether a cell has entries, not their values.
        return (users % 2 == items % 2).astype(float)
    levels = np.where(users % 2 == items % 2, 0.75 + 0.15 * np.sin(steps + 2 * (users % 2)), 0.05)
    return levels if "bernoulli" in model.settings.loss else 10 * levels


def window(model, step, users=IDS, items=IDS):
    """One time step's entries, of the kind that the model's settings take."""
    settings, rng = model.settings, np.random.default_rng(step)
    coords = cells(step, users, items)
    mean = means(model, coords)
    if settings.solver == "implicit":
        mean = 3 * mean
    if settings.needs_every_cell:
        return coords, mean * rng.uniform(0.8, 1.2, len(mean))
    values = rng.random(len(mean)) < mean if "bernoulli" in settings.loss else rng.poisson(mean)
    given = rng.random(len(mean)) < 0.8 if settings.missing == "unknown" else values > 0
    return coords[given], values[given].astype(float)


def feed(model, steps, **sizes):
    for step in steps:
        model.partial_fit(*window(model, step, **sizes))
    return model


def clone(model):
    return StreamingCP.from_state(copy_state(model.state))


@functools.cache
def _trained(settings):
    model = StreamingCP(**{name: getattr(settings, name) for name in settings.__struct_fields__})
    return feed(model, range(STEPS))


def trained(case, **settings):
    """A model of its own that has learnt the first STEPS time steps."""
    return clone(_trained(new_model(case, **settings).settings))


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def error(model, *steps):
    """Of the predictions for these time steps, relative to the true means."""
    coords = np.vstack([cells(step) for step in steps])
    return distance(model.predict(coords), means(model, coords))
