"""The pass of stochastic gradient descent, over a sample of the entries."""

from dataclasses import dataclass

import numpy as np

from tensortide.kernels import sampling
from tensortide.kernels.rows import lanes_of
from tensortide.tensor.entries import Block


@dataclass
class SampledEntries:
    """The gradient, or else the loss, from a share of each slice's entries."""

    gradient: bool
    loss: int
    less_zero: bool
    """Take off what a zero in the same cell would give."""
    share: float
    key: int

    def reduce(self, block: Block, others: tuple[np.ndarray, ...], own: np.ndarray) -> np.ndarray:
        kernel = sampling.entry_gradients if self.gradient else sampling.entry_losses
        rows = own if len(own) == len(block.slices) else own[block.slices]
        return kernel(
            *block[1:], others, rows, lanes_of(own), self.loss, self.less_zero, self.share, self.key
        )
