"""Which default solver serves which loss."""

from tensortide.core.settings import Settings
from tensortide.solvers.component_search.solver import SearchingSolver
from tensortide.solvers.incremental_als.method import IncrementalAls
from tensortide.solvers.interface import Solver
from tensortide.solvers.poisson_em.method import PoissonEm
from tensortide.state import State


def make_auto(settings: Settings, state: State) -> Solver:
    learner = PoissonEm if settings.loss == "poisson" else IncrementalAls
    return SearchingSolver(settings, state, learner(settings, state))
