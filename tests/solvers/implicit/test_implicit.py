import numpy as np
import pytest

from tensortide import StreamingCP
from tensortide.errors import InputError
from tensortide.kernels import implicit
from tensortide.state.history import LENGTH
from tensortide.state.schema.implicit import GRAM


def test_every_mode_of_a_higher_order_has_its_say():
    """A user takes the items of their group in one context, and the others in the other."""
    rng, model = np.random.default_rng(0), StreamingCP(rank=6, solver="implicit")
    cells = np.argwhere(np.ones((30, 30, 2)))
    is_liked = cells.sum(axis=1) % 2 == 0
    for step in range(8):
        taken = cells[is_liked & (rng.random(len(cells)) < 0.1)]
        model.partial_fit(np.insert(taken, 3, step, axis=1), np.ones(len(taken)))
    scores = model.predict(np.insert(cells, 3, step, axis=1))
    assert np.quantile(scores[is_liked], 0.05) > np.quantile(scores[~is_liked], 0.95)
    for mode, factor in enumerate(model.factors[:-1]):
        gram = GRAM.at(mode=mode).get(model.state)[:6, :6]
        np.testing.assert_allclose(gram, factor.T @ factor, rtol=1e-3, atol=1e-3)


def test_a_batch_costs_no_more_as_the_histories_grow(monkeypatch):
    rng, model, work = np.random.default_rng(0), StreamingCP(rank=4, solver="implicit"), []
    merge = implicit.confidences

    def counting(log, first, slots, rows, *rest):
        work[-1] += slots[rows, LENGTH].sum()
        return merge(log, first, slots, rows, *rest)

    monkeypatch.setattr(implicit, "confidences", counting)
    for step in range(200):
        work.append(0)
        cells = np.column_stack([rng.integers([50, 10**4], size=(200, 2)), np.full(200, step)])
        model.partial_fit(cells, np.ones(200))
    assert sum(work[150:]) < 1.5 * sum(work[50:100])


def test_what_it_cannot_serve_is_refused():
    with pytest.raises(InputError, match="two or more modes besides time"):
        StreamingCP(solver="implicit").partial_fit([[0, 0]], [1])
    with pytest.raises(InputError, match='"implicit" needs loss "gaussian"'):
        StreamingCP(solver="implicit", missing="unknown")
