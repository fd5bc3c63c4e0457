"""Every solver, and the settings that it serves. Each is imported only when it is chosen."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from tensortide.core.settings import Settings
from tensortide.solvers.interface import Solver, SolverFactory
from tensortide.state import State


class Registration(NamedTuple):
    serves: Callable[[Settings], bool]
    make: SolverFactory
    example: Settings
    """Settings that choose it, for whatever runs every solver."""


SOLVERS: dict[str, Registration] = {}
"""By name. The first that serves a model's settings is its solver."""


def solver_name(settings: Settings) -> str:
    return next(name for name, solver in SOLVERS.items() if solver.serves(settings))


def make_solver(settings: Settings, state: State) -> Solver:
    return SOLVERS[solver_name(settings)].make(settings, state)


def _register(
    name: str, serves: Callable[[Settings], bool], example: Settings
) -> Callable[[SolverFactory], SolverFactory]:
    def add(make: SolverFactory) -> SolverFactory:
        SOLVERS[name] = Registration(serves, make, example)
        return make

    return add


@_register("dtd", lambda s: s.solver == "dtd", Settings(solver="dtd"))
def _dtd(settings: Settings, state: State) -> Solver:
    from tensortide.solvers.dtd.solver import Dtd

    return Dtd(settings, state)


@_register("implicit", lambda s: s.solver == "implicit", Settings(solver="implicit"))
def _implicit(settings: Settings, state: State) -> Solver:
    from tensortide.solvers.implicit.solver import Implicit

    return Implicit(settings, state)


@_register("every-cell", lambda s: s.needs_every_cell, Settings(loss="gamma"))
def _every_cell(settings: Settings, state: State) -> Solver:
    from tensortide.solvers.every_cell import EveryCellGuard

    # With no cell absent, it makes no difference what an absent one would mean.
    return EveryCellGuard(settings, state, make_solver(replace(settings, missing="unknown"), state))


@_register(
    "completion",
    lambda s: (s.solver, s.missing) == ("auto", "unknown"),
    Settings(missing="unknown"),
)
def _completion(settings: Settings, state: State) -> Solver:
    from tensortide.solvers.completion.solver import Completion

    return Completion(settings, state)


@_register("incremental-als", lambda s: (s.solver, s.loss) == ("auto", "gaussian"), Settings())
def _incremental_als(settings: Settings, state: State) -> Solver:
    from tensortide.solvers.component_search.solver import SearchingSolver
    from tensortide.solvers.incremental_als.method import IncrementalAls

    return SearchingSolver(settings, state, IncrementalAls(settings, state))


@_register(
    "poisson-em", lambda s: (s.solver, s.loss) == ("auto", "poisson"), Settings(loss="poisson")
)
def _poisson_em(settings: Settings, state: State) -> Solver:
    from tensortide.solvers.component_search.solver import SearchingSolver
    from tensortide.solvers.poisson_em.method import PoissonEm

    return SearchingSolver(settings, state, PoissonEm(settings, state))


@_register(
    "bernoulli-odds",
    lambda s: (s.solver, s.loss) == ("auto", "bernoulli-odds"),
    Settings(loss="bernoulli-odds"),
)
def _bernoulli_odds(settings: Settings, state: State) -> Solver:
    from tensortide.solvers.bernoulli_odds import BernoulliOdds

    return BernoulliOdds(settings, state, _poisson_em)


# Also solver "auto" for the losses that none of the above serves, so it stays last.
@_register("online-gcp", lambda _: True, Settings(loss="poisson", solver="online-gcp"))
def _online_gcp(settings: Settings, state: State) -> Solver:
    from tensortide.solvers.online_gcp.solver import OnlineGcp

    return OnlineGcp(settings, state)
