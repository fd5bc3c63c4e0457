"""Streams of counts drawn from known patterns, each on its own users and items."""

import numpy as np

IDS = 50
ALWAYS = range(10**9)


class Patterns:
    """Pattern p runs in the steps `lives[p]`, with about 150 events in each."""

    def __init__(self, lives, seed=0):
        self.rng, self.lives = np.random.default_rng(seed), lives
        blocks = np.arange(IDS)[:, None] // 10 == np.arange(len(lives))
        sides = blocks * self.rng.uniform(0.5, 1.5, (2, *blocks.shape))
        self.sides = sides / sides.sum(axis=1, keepdims=True)

    def batch(self, step):
        rates = [self.rng.uniform(50, 250) * (step in life) for life in self.lives]
        counts = self.rng.poisson(self.sides[0] * rates @ self.sides[1].T + 0.002)
        counts[-1, -1] += step == 0
        cells = np.argwhere(counts)
        return np.column_stack([cells, np.full(len(cells), step)]), counts[counts > 0]

    def feed(self, model, steps):
        for step in steps:
            model.partial_fit(*self.batch(step))
        return model

    def cosines(self, model):
        """(mode, pattern, component)."""
        pairs = zip(self.sides, model.factors, strict=False)
        return np.array([unit(side).T @ unit(factor) for side, factor in pairs])

    def match(self, model):
        """(pattern, component), up to 1."""
        return np.abs(self.cosines(model).prod(axis=0))


def unit(columns):
    return columns / (np.linalg.norm(columns, axis=0) + 1e-30)


def full(model):
    return np.einsum("ir,jr,kr->ijk", *model.factors)
