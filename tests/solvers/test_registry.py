import pytest

from tensortide.core.settings import Settings
from tensortide.solvers.registry import SOLVERS, solver_name


@pytest.mark.parametrize("name", SOLVERS)
def test_no_solver_is_hidden_by_an_earlier_one(name):
    assert solver_name(SOLVERS[name].example) == name


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        (Settings(loss="poisson-log"), "online-gcp"),
        (Settings(loss="bernoulli-odds", solver="online-gcp"), "online-gcp"),
        (Settings(loss="bernoulli-odds", missing="unknown"), "completion"),
        (Settings(loss="gamma", missing="unknown", solver="online-gcp"), "online-gcp"),
        (Settings(loss="beta", solver="online-gcp"), "every-cell"),
    ],
)
def test_settings_choose_their_solver(settings, name):
    assert solver_name(settings) == name
