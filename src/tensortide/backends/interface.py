"""What solvers ask for, and what a place to compute must provide."""

from typing import Protocol

import numpy as np

from tensortide.kernels.rows import Lanes
from tensortide.tensor.entries import Block, Entries


class Reduction(Protocol):
    """Sums something over the entries of each slice. A dataclass of arrays and numbers."""

    def reduce(self, block: Block, others: tuple[np.ndarray, ...], own: np.ndarray) -> np.ndarray:
        """Float64 sums (len(block.slices), columns), which add up over pieces of a slice.

        `block.indices` index `others`, and `block.slices` index `own`.
        """


class Update(Reduction, Protocol):
    """A reduction whose sums give each slice a new row."""

    def finish(
        self, slices: np.ndarray, sums: np.ndarray, own: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        """Overwrite own[slices] and return a float64 summary, such as Grams, that adds up.

        `slices` ascend. `prior` has a row of the solver's constants for each slice below
        `len(prior)`, which are typically those that the model already knew.
        """


Arrays = tuple[tuple, tuple, tuple, tuple, Lanes]
"""A workspace as compiled code takes it. For each mode it has the fields of the block, the other
modes' rows, the rows and the prior."""


class Workspace(Protocol):
    """One batch of entries and the current rows of the slices that it touches.

    Rows are (slices, width) arrays from `kernels.rows.new_rows`, in the entries' dtype.
    """

    def set_rows(self, mode: int, rows: np.ndarray, prior: np.ndarray | None = None) -> None:
        """Hand over a mode's rows, which `update` may overwrite. None keeps the last prior."""

    def rows(self, mode: int) -> np.ndarray: ...

    def sums(self, mode: int, reduction: Reduction) -> np.ndarray:
        """The reduction's sums for every slice of the mode."""

    def update(self, mode: int, update: Update) -> np.ndarray:
        """Replace the mode's rows, and return the sum of the summaries."""

    def as_arrays(self) -> Arrays | None:
        """All that it holds, if that is so little that a pass takes less time than its call."""


class Backend(Protocol):
    def open(self, entries: Entries) -> Workspace:
        """A workspace that lives as long as it is referenced. Several may be open at once.

        Some slices may have no entries.
        """
