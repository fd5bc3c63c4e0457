"""Which solver serves the settings that the Gaussian, Poisson and completion solvers do not."""

from tensortide.settings import Settings
from tensortide.solvers.gcp.every_cell import EveryCell
from tensortide.solvers.gcp.odds import Odds
from tensortide.solvers.gcp.online import OnlineGcp
from tensortide.solvers.interface import Solver
from tensortide.state import State


def make_gcp(settings: Settings, state: State) -> Solver:
    if settings.solver == "auto" and settings.loss == "bernoulli-odds":
        return Odds(settings, state)
    if not settings.needs_every_cell:
        return OnlineGcp(settings, state)
    if settings.solver == "online-gcp":
        return EveryCell(settings, state, OnlineGcp(settings, state))
    from tensortide.solvers.completion.solver import Completion

    # With no cell absent, it makes no difference what an absent one would mean.
    return EveryCell(settings, state, Completion(settings, state))
