import numpy as np
import pytest

from support.patterns import full
from tensortide import StreamingCP
from tensortide.backends import cpu
from tensortide.kernels.poisson_em import TINY
from tensortide.solvers.poisson_em.merger import Merger


def dense_counts(seed, steps):
    rng = np.random.default_rng(seed)
    factors = [rng.gamma(0.5, size=(size, 3)) for size in (12, 9, steps)]
    return rng.poisson(3 * np.einsum("ir,jr,kr->ijk", *factors))


def fitted(counts, rank, **settings):
    model = StreamingCP(rank, loss="poisson", **settings)
    return model.partial_fit(np.argwhere(counts >= 0), counts.ravel())


def test_a_static_fit_is_a_stationary_point_of_the_dense_loss():
    counts = dense_counts(0, 10)
    model = fitted(counts, 3, max_iters=500, tol=1e-9)
    means, factors = full(model), model.factors
    for mode, axes in enumerate(["ijk,jr,kr->ir", "ijk,ir,kr->jr", "ijk,ir,jr->kr"]):
        gradient = np.einsum(
            axes, 1 - counts / (means + TINY), *factors[:mode], *factors[mode + 1 :]
        )
        assert np.abs(gradient * factors[mode]).max() < 1e-4 * counts.sum()
    loss = means.sum() - (counts * np.log(means + TINY)).sum()
    assert model.progress.losses[-1] == pytest.approx(loss, rel=1e-4)
    assert 0.5 < model.progress.fit < 1


def test_rank_one_streams_to_the_product_of_the_margins():
    counts, model = dense_counts(1, 90), StreamingCP(1, loss="poisson")
    for step in range(90):
        cells = np.argwhere(counts[:, :, step] >= 0)
        model.partial_fit(np.c_[cells, np.full(len(cells), step)], counts[:, :, step].ravel())
    margins = counts.sum((1, 2)), counts.sum((0, 2)), counts.sum((0, 1))
    expected = np.einsum("i,j,k->ijk", *margins) / float(counts.sum()) ** 2
    np.testing.assert_allclose(full(model), expected, rtol=1e-3)


def test_no_cell_of_known_ids_is_impossible():
    model = StreamingCP(2, loss="poisson")
    for step in range(20):
        model.partial_fit([[0, 0, step], [1, 1, step]], [5, 5])
    assert 0 < model.predict([[0, 1, 19]])[0] < 0.01


def test_overlaps_are_bhattacharyya_coefficients():
    counts = np.array([[4.0, 1.0, 0.0], [4.0, 1.0, 0.0], [0.0, 2.0, 7.0]])
    overlaps = Merger([np.sqrt(counts.T)], counts.sum(axis=0)[None]).overlaps()[0]
    np.testing.assert_allclose(overlaps[0], [1, 0.5**0.5, 0])


@pytest.mark.parametrize("rank", [2, 4])
def test_an_id_that_fell_silent_beside_a_busy_one_is_fitted_as_silent(rank):
    counts = np.random.default_rng(0).poisson([20, 2, 500], (90, 3))
    counts[40:, :2] = 0
    model, fitted = StreamingCP(rank, loss="poisson"), []
    for step, row in enumerate(counts):
        ids = np.flatnonzero(row)
        model.partial_fit(np.column_stack([ids, np.full(len(ids), step)]), row[ids])
        fitted.append(model.predict([[0, step]])[0])
    assert max(fitted[70:]) < 1
    assert model.predict([[0, step] for step in range(40)]).mean() == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize("half_life", [None, 5])
def test_small_batches_end_the_same_whether_their_sweeps_are_compiled_or_not(
    half_life, monkeypatch
):
    counts, models = dense_counts(2, 12), []
    for few_entries in cpu._FEW_ENTRIES, 0:
        monkeypatch.setattr(cpu, "_FEW_ENTRIES", few_entries)
        models.append(model := StreamingCP(3, loss="poisson", half_life=half_life))
        for step, part in enumerate(counts.T):
            cells = np.argwhere(part.T)
            model.partial_fit(np.c_[cells, np.full(len(cells), step)], part.T[tuple(cells.T)])
    assert models[0].progress.losses == pytest.approx(models[1].progress.losses, rel=1e-12)
    np.testing.assert_allclose(full(models[0]), full(models[1]), rtol=1e-6)


def test_the_loss_of_many_counts_of_one_is_their_dense_loss():
    """Their logarithms are taken in bulk, from a product that must stay in range."""
    counts = (np.random.default_rng(0).random((60, 50, 4)) < 0.2).astype(float)
    model = StreamingCP(2, loss="poisson").partial_fit(counts)
    means = full(model)
    loss = means.sum() - (counts * np.log(means)).sum()
    assert model.progress.losses[-1] == pytest.approx(loss, rel=1e-3)
