"""The pass of EM for the Poisson loss, in the terms of `kernels.poisson_em`."""

from dataclasses import dataclass

import numpy as np

from tensortide.kernels import poisson_em
from tensortide.kernels.rows import lanes_of
from tensortide.tensor.entries import Block


@dataclass
class EStep:
    """The E-step, and the rows that it gives."""

    plan: np.ndarray
    over_relaxation: float
    with_logs: bool

    def reduce(self, block: Block, others: tuple[np.ndarray, ...], own: np.ndarray) -> np.ndarray:
        return poisson_em.e_step(*block, others, own, self.plan, self.with_logs, lanes_of(own))

    def finish(
        self, slices: np.ndarray, sums: np.ndarray, own: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        return poisson_em.set_counts(
            self.plan, self.over_relaxation, slices, sums, own, prior, lanes_of(own)
        )
