"""Which solver serves the settings that the Gaussian, Poisson and completion solvers do not."""

from msgspec.structs import replace

from tensortide.core.settings import Settings
from tensortide.solvers.choice import make_solver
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
    # With no cell absent, it makes no difference what an absent one would mean.
    return EveryCell(settings, state, make_solver(replace(settings, missing="unknown"), state))
