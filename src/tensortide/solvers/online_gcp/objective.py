"""What OnlineGCP minimises for one batch:

Σ f(x, m) + history + (λ/2) Σ_k ‖A_k‖² + (ν/2) ‖w‖²
"""

from typing import Protocol

import numpy as np

from tensortide.solvers.online_gcp.active_rows import ActiveRows
from tensortide.solvers.online_gcp.sampler import Sampler


class Term(Protocol):
    """A function of the active rows, beside the batch's loss."""

    def moved(self, modes: range) -> None:
        """To be called when these modes' rows have changed."""

    def value(self) -> float: ...

    def add_gradient(self, gradient: np.ndarray, modes: range) -> None:
        """`gradient` has a row for every active row."""


class Ridge:
    """Half the squared norm of each row, times its penalty."""

    def __init__(self, active: ActiveRows, penalties: np.ndarray) -> None:
        self._active, self._penalties = active, penalties[:, None]

    def moved(self, modes: range) -> None:
        pass

    def value(self) -> float:
        return float((self._penalties * self._active.values * self._active.values).sum()) / 2

    def add_gradient(self, gradient: np.ndarray, modes: range) -> None:
        span = self._active.span(modes)
        gradient[span] += self._penalties[span] * self._active.values[span]


class ComponentRidge:
    """½ Σ_t ν_t ‖w_t‖², with w as it would be if all other columns had norm 1.

    A plain penalty on w alone is escaped by moving its scale into the other factors.
    """

    def __init__(self, active: ActiveRows, penalties: np.ndarray) -> None:
        self._active = active
        self._squares = np.empty((active.order, active.values.shape[1]))
        self._weights = np.append(active.weights[: active.bounds[-2]], penalties)
        self.moved(range(active.order))

    def moved(self, modes: range) -> None:
        for mode in modes:
            squares = np.square(self._active.modes[mode], dtype=float)
            self._squares[mode] = self._weights[self._active.spans[mode]] @ squares + 1e-20

    def value(self) -> float:
        return float(self._squares.prod(axis=0).sum()) / 2

    def add_gradient(self, gradient: np.ndarray, modes: range) -> None:
        others = self._squares.prod(axis=0) / self._squares
        for mode in modes:
            span = self._active.spans[mode]
            gradient[span] += self._weights[span, None] * others[mode] * self._active.modes[mode]


class Objective:
    def __init__(self, active: ActiveRows, sampler: Sampler, terms: list[Term]) -> None:
        self.active, self._sampler, self._terms = active, sampler, terms
        self._gradient = np.empty(active.values.shape)

    def moved(self, modes: range) -> None:
        """To be called when these modes' rows have changed."""
        self._sampler.moved(modes)
        for term in self._terms:
            term.moved(modes)

    def value(self) -> tuple[float, np.ndarray]:
        """The estimated objective, and Σ f(x, m) of each time slice."""
        losses = self._sampler.losses()
        return float(losses.sum()) + sum(term.value() for term in self._terms), losses

    def gradient(self, modes: range) -> np.ndarray:
        """A new estimate for the rows of these modes, which lasts until the next call."""
        gradient = self._gradient[self.active.span(modes)]
        gradient[:] = 0
        self._sampler.add_gradient(self._gradient, modes)
        for term in self._terms:
            term.add_gradient(self._gradient, modes)
        return gradient
