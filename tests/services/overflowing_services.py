"""The `tensortide` command, with a solver that diverges on a value of 13.

No values within the limits are known to make a real one do so.
"""

from tensortide.errors import DivergedError
from tensortide.solvers.dtd.solver import Dtd
from tensortide_services.cli.app import main

real_fit = Dtd.fit


def fit(solver, entries, *arguments):
    if 13 in entries.values:
        raise DivergedError("the values overflow")
    return real_fit(solver, entries, *arguments)


if __name__ == "__main__":
    Dtd.fit = fit
    main()
