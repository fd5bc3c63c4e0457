"""Which default solver serves which loss."""

from tensortide.settings import Settings
from tensortide.solvers.auto.poisson import Poisson
from tensortide.solvers.dtd import Dtd
from tensortide.solvers.interface import Solver
from tensortide.state import State


def make_auto(settings: Settings, state: State) -> Solver:
    return Poisson(settings, state) if settings.loss == "poisson" else Dtd(settings, state)
