"""Which solver serves which settings. Each is imported only when it is chosen."""

from tensortide.core.settings import Settings
from tensortide.solvers.interface import Solver
from tensortide.state import State


def make_solver(settings: Settings, state: State) -> Solver:
    if settings.solver == "dtd":
        from tensortide.solvers.dtd.solver import Dtd

        return Dtd(settings, state)
    if settings.solver == "auto" and settings.missing == "unknown":
        from tensortide.solvers.completion.solver import Completion

        return Completion(settings, state)
    if settings.solver == "auto" and settings.loss in ("gaussian", "poisson"):
        from tensortide.solvers.component_search.choice import make_auto

        return make_auto(settings, state)
    from tensortide.solvers.gcp.choice import make_gcp

    return make_gcp(settings, state)
