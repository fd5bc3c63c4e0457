"""Exact Poisson CP by incremental EM.

A factor entry is the share of a component's counts that went to that id, and a time row holds
the counts themselves. The model's sum over all cells is thus known, and zeros cost nothing.
"""

from dataclasses import dataclass

import numpy as np

from tensortide.entries import Block, Entries
from tensortide.kernels.allotment import allot
from tensortide.kernels.random import fill_uniform
from tensortide.kernels.rows import lanes_of
from tensortide.partials.interface import Backend
from tensortide.partials.steps import step
from tensortide.settings import Settings
from tensortide.solvers.interface import Progress
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State

_SPREAD = 1e-4


@step
@dataclass
class Allotment:
    """Rows become (prior + allotted counts) * scales. The summary is their counts and Σ x log m."""

    weights: np.ndarray
    scales: np.ndarray
    with_logs: int

    def reduce(self, block: Block, others: tuple[np.ndarray, ...], own: np.ndarray) -> np.ndarray:
        sums = np.empty((len(block.slices), own.shape[1] + 1))
        weights = self.weights.astype(own.dtype)[None]
        allot(*block, others, own, weights, bool(self.with_logs), lanes_of(own), sums)
        return sums

    def finish(
        self, slices: np.ndarray, sums: np.ndarray, own: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        counts = sums[:, :-1]
        spread = (
            counts.sum(axis=1, keepdims=True) * (self.scales > 0) / np.count_nonzero(self.scales)
        )
        counts += _SPREAD * (spread - counts)
        own[slices] = (prior[slices] + counts) * self.scales
        return sums.sum(axis=0)


class Poisson:
    """Every column but time's sums to 1."""

    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state = settings, state
        order = state.meta["order"]
        self.factors = [LazyFactor(state, n, settings.rank, settings.dtype) for n in range(order)]
        state.arrays.setdefault("poisson/masses", np.zeros((order, self.factors[0].width)))

    def fit(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> Progress:
        settings, time = self.settings, len(shape) - 1
        past = self.state.arrays["poisson/masses"].copy()
        if settings.half_life:
            past *= 0.5 ** ((shape[time] - self.factors[time].table.size) / settings.half_life)
        past[time] = 1
        used = np.arange(past.shape[1]) < settings.rank
        count = float(entries.values.sum(dtype=np.float64))
        masses = past + max(count, 1e-30) / settings.rank
        masses[time] = 1
        workspace = backend.open(entries)
        for mode, touched in enumerate(entries.rows):
            prior = self.factors[mode].read(touched)
            prior *= past[mode]
            guess = np.zeros_like(prior)
            scales = np.full(settings.rank, 2 * count / settings.rank / len(touched))
            fill_uniform(guess, scales, settings.seed, self.state.meta["batches"], mode)
            workspace.set_rows(mode, ((prior + guess) / masses[mode]).astype(prior.dtype), prior)

        sums = np.ones_like(masses)
        losses: list[float] = []
        for _ in range(settings.max_iters or (10 if self.state.meta["batches"] else 100)):
            for mode in (time, *range(time)):
                update = Allotment(1 / sums.prod(axis=0), used / masses[mode], int(mode == time))
                summary = workspace.update(mode, update)
                if mode == time:
                    losses.append(count - summary[-1])
                else:
                    mass = np.maximum(past[mode] + summary[:-1], 1e-30)
                    sums[mode], masses[mode] = np.where(used, mass / masses[mode], 1), mass
        for mode, factor in enumerate(self.factors):
            keep = np.diag(past[mode] / masses[mode] * sums[mode])
            factor.advance(
                shape[mode], keep, entries.rows[mode], workspace.rows(mode), 1 / sums[mode]
            )
        self.state.arrays["poisson/masses"] = masses
        return Progress(losses, 0.0)

    def retire(self, first: int) -> None:
        self.factors[-1].drop_before(first)
