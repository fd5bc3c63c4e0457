"""Which default solver serves which loss."""

from tensortide.errors import InputError
from tensortide.settings import Settings
from tensortide.solvers.dtd import Dtd
from tensortide.solvers.interface import Solver
from tensortide.state import State


def make_auto(settings: Settings, state: State) -> Solver:
    if settings.loss != "gaussian":
        raise InputError(f"no solver for loss {settings.loss}")
    return Dtd(settings, state)
