"""How the components of a model became those of another rank."""

from typing import NamedTuple, Self

import numpy as np


class ComponentMap(NamedTuple):
    sources: np.ndarray
    """For each new component, the old one that it mainly goes on from, or -1."""
    matrices: list[np.ndarray]
    """For each mode, (old rank, new rank): an old true row times this is the new one. The columns
    of components without a source are zero, though a solver may start their ids at random."""

    @classmethod
    def selecting(cls, sources: np.ndarray, rank: int, order: int) -> Self:
        """Components of a model of this rank go on as they are."""
        return cls(sources, [(np.arange(rank)[:, None] == sources).astype(np.float64)] * order)

    def carry(self, values: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """Anything whose last axis is the old components, for the new ones."""
        return np.where(self.sources >= 0, values[..., self.sources], fill)
