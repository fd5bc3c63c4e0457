"""Which solver serves the settings that the Gaussian and Poisson solvers do not."""

from tensortide.settings import Settings
from tensortide.solvers.gcp.online import OnlineGcp
from tensortide.solvers.interface import Solver
from tensortide.state import State


def make_gcp(settings: Settings, state: State) -> Solver:
    return OnlineGcp(settings, state)
