"""Low-rank tensors of which only some cells are shown."""

from typing import NamedTuple

import numpy as np

from tensortide import StreamingCP


class Hidden(NamedTuple):
    coords: np.ndarray
    values: np.ndarray
    hidden: np.ndarray
    truth: np.ndarray

    def error(self, model, since=0):
        """On hidden cells from a time step on, relative to their spread."""
        late = self.hidden[:, -1] >= since
        misses = model.predict(self.hidden[late]) - self.truth[late]
        return np.sqrt(np.mean(misses**2)) / self.truth.std()

    def steps(self, start=0, stop=None):
        for step in range(start, stop or self.coords[:, -1].max() + 1):
            chosen = self.coords[:, -1] == step
            yield self.coords[chosen], self.values[chosen]


def dense(factors):
    modes = [x for n, factor in enumerate(factors) for x in (factor, [n, len(factors)])]
    return np.einsum(*modes, range(len(factors)))


def hide(truth, values, shown, rng):
    mask = rng.random(truth.shape) < shown
    return Hidden(np.argwhere(mask), values[mask], np.argwhere(~mask), truth[~mask])


def planted(shape=(20, 20, 40), rank=3, shown=0.3, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    truth = dense([rng.standard_normal((size, rank)) for size in shape])
    truth /= truth.std()
    return hide(truth, truth + noise * rng.standard_normal(shape), shown, rng)


def completion(batches=(), **settings):
    model = StreamingCP(missing="unknown", **settings)
    for coords, values in batches:
        model.partial_fit(coords, values)
    return model
