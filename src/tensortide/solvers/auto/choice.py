"""Which default solver serves which loss."""

from tensortide.core.settings import Settings
from tensortide.solvers.auto.gaussian import Gaussian
from tensortide.solvers.auto.poisson import Poisson
from tensortide.solvers.auto.solver import Auto
from tensortide.solvers.interface import Solver
from tensortide.state import State


def make_auto(settings: Settings, state: State) -> Solver:
    learner = Poisson if settings.loss == "poisson" else Gaussian
    return Auto(settings, state, learner(settings, state))
