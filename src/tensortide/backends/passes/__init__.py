"""The passes over a batch's entries that solvers ask a backend for.

Each is a dataclass of arrays and numbers that implements `Reduction` or `Update`.
"""

from tensortide.backends.passes.e_step import EStep
from tensortide.backends.passes.implicit import ImplicitUpdate
from tensortide.backends.passes.least_squares import LeastSquaresUpdate
from tensortide.backends.passes.posteriors import PosteriorUpdate
from tensortide.backends.passes.sampled_entries import SampledEntries

PASSES: dict[str, type] = {
    kind.__name__: kind
    for kind in (EStep, ImplicitUpdate, LeastSquaresUpdate, PosteriorUpdate, SampledEntries)
}
"""By the name under which a pass is sent to a worker."""
