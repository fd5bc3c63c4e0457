"""The pass of confidence-weighted least squares, in the notation of `kernels.implicit`."""

from dataclasses import dataclass

import numpy as np

from tensortide.kernels import implicit
from tensortide.kernels.rows import lanes_of
from tensortide.tensor.entries import Block


@dataclass
class ImplicitUpdate:
    """Each row's normal equations and their solution. The entries' values are confidences."""

    gram: np.ndarray

    def reduce(self, block: Block, others: tuple[np.ndarray, ...], own: np.ndarray) -> np.ndarray:
        return implicit.weighted_sums(*block[1:], others, lanes_of(own))

    def finish(
        self, slices: np.ndarray, sums: np.ndarray, own: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        """The summary is how far the rows lower the loss from that of zeros."""
        return np.array([implicit.solve_rows(self.gram, slices, sums, own)])
