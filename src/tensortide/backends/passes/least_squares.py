"""The pass of alternating least squares, in the notation of `kernels.least_squares`."""

from dataclasses import dataclass

import numpy as np

from tensortide.kernels import least_squares
from tensortide.kernels.mttkrp import mttkrp
from tensortide.kernels.rows import lanes_of
from tensortide.tensor.entries import Block


@dataclass
class LeastSquaresUpdate:
    """The MTTKRP, the rows that it gives and their Grams."""

    plan: np.ndarray
    rank: int

    def reduce(self, block: Block, others: tuple[np.ndarray, ...], own: np.ndarray) -> np.ndarray:
        sums = np.empty((len(block.slices), own.shape[1]))
        mttkrp(*block[1:], others, lanes_of(own), sums)
        return sums

    def finish(
        self, slices: np.ndarray, sums: np.ndarray, own: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        return least_squares.solve_rows(self.plan, self.rank, slices, sums, own, prior)
