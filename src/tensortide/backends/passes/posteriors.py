"""The pass of tensor completion, in the terms of `kernels.posteriors`."""

from dataclasses import dataclass

import numpy as np

from tensortide.kernels import posteriors
from tensortide.kernels.normal_equations import normal_equations
from tensortide.tensor.entries import Block


@dataclass
class PosteriorUpdate:
    """Each row's normal equations, and the posterior that they give."""

    mean: np.ndarray
    shrinkage: np.ndarray
    correlation: np.ndarray
    noise: float
    uncertain: int
    loss: int
    least: float

    def reduce(self, block: Block, others: tuple[np.ndarray, ...], own: np.ndarray) -> np.ndarray:
        return normal_equations(*block, others, own, len(self.mean), self.loss, self.least)

    def finish(
        self, slices: np.ndarray, sums: np.ndarray, own: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        population = self.mean, self.shrinkage, self.correlation, self.noise
        return posteriors.update_rows(
            slices, sums, own, prior, *population, self.uncertain, self.loss
        )
