"""Hidden cells are recovered, with nothing tuned."""

import numpy as np
import pytest

from support.low_rank import completion, dense, hide, planted
from tensortide.solvers.completion import schedule


def components(model):
    return np.flatnonzero(model.factors[0].any(axis=0))


@pytest.mark.parametrize("shape", [(60, 80), (20, 20, 40), (8, 9, 10, 30)])
@pytest.mark.parametrize("rank", [3, 16])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_planted_tensor_is_recovered_below_its_noise(shape, rank, streamed):
    data = planted(shape, shown=0.4)
    model = completion(data.steps() if streamed else [data[:2]], rank=rank)
    assert data.error(model) < 0.07
    assert [factor.shape for factor in model.factors] == [(size, rank) for size in shape]
    np.testing.assert_allclose(
        dense(model.factors)[tuple(data.hidden.T)], model.predict(data.hidden), atol=1e-4
    )


def test_the_noise_and_the_number_of_components_are_learnt():
    data = planted(noise=0.5)
    model = completion([data[:2]])
    assert len(components(model)) == 3
    # The Gaussian deviance is twice the squared error.
    assert model.state.meta["completion"]["noise"] / 2 == pytest.approx(0.25, rel=0.1)
    assert model.progress.fit == pytest.approx(1 - 0.5 / np.sqrt(1.25), abs=0.03)


def test_pure_noise_is_not_fitted():
    data = planted()
    noise = 3 + np.random.default_rng(1).standard_normal(len(data.values))
    assert np.abs(completion([(data.coords, noise)]).predict(data.hidden) - 3).max() < 0.2


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e4)])
def test_the_unit_of_the_values_does_not_matter(scale, offset):
    data = planted()
    data = data._replace(values=data.values * scale + offset, truth=data.truth * scale + offset)
    assert data.error(completion(data.steps())) < 0.07


def test_exact_data_is_recovered_exactly():
    data = planted(noise=0)
    assert data.error(completion([data[:2]], dtype="float64")) < 1e-6


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "loss", ["poisson", "poisson-log", "bernoulli-odds", "bernoulli-logit", "gamma", "beta"]
)
def test_every_loss_recovers_the_means_of_its_own_data(loss, streamed):
    rng, shape = np.random.default_rng(0), (30, 30, 40)
    if "log" in loss:
        means = np.exp(0.7 * dense([rng.standard_normal((size, 2)) for size in shape]).clip(-9, 9))
    else:
        means = dense([rng.gamma(1, 1, (size, 2)) for size in shape])
    if loss.startswith("bernoulli"):
        means /= 1 + means
        values = rng.random(shape) < means
    else:
        values = rng.poisson(means) if loss.startswith("poisson") else rng.gamma(8, means / 8)
    data = hide(means, values, 0.6, rng)
    model = completion(data.steps() if streamed else [data[:2]], loss=loss, rank=4)
    misses = np.abs(model.predict(data.hidden) - data.truth).mean()
    assert misses < 0.5 * np.abs(data.truth - data.truth.mean()).mean()
    assert "log" in loss or min(factor.min() for factor in model.factors) >= 0


@pytest.mark.parametrize("rank", [3, 8])
def test_a_stream_far_longer_than_the_entries_held(monkeypatch, rank):
    monkeypatch.setattr(schedule, "ENOUGH_ENTRIES", 1000)
    data = planted((20, 20, 300))
    model = completion(data.steps(), rank=rank)
    assert len(model.state.tables["replay/entries"].data) < 2000
    assert data.error(model) < 0.04


@pytest.mark.parametrize("held", [2000, 2**17])
def test_a_later_pattern_takes_the_place_of_one_that_ended(monkeypatch, held):
    monkeypatch.setattr(schedule, "ENOUGH_ENTRIES", held)
    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((size, 4)) for size in (20, 20, 160)]
    factors[2][30:, 2] = factors[2][:80, 3] = 0
    truth = dense(factors)
    data = hide(truth, truth + 0.1 * rng.standard_normal(truth.shape), 0.4, rng)
    model = completion(data.steps(stop=80), rank=3 if held == 2000 else 4)
    before = model.factors[0]
    for batch in data.steps(start=80):
        model.partial_fit(*batch)
    assert data.error(model, since=130) < 0.05
    for lasting in factors[0].T[:2]:
        column = np.abs(lasting @ before).argmax()
        assert np.corrcoef(before[:, column], model.factors[0][:, column])[0, 1] > 0.99


def test_sparse_ratings_are_not_counted_twice_by_later_refits(monkeypatch):
    rng = np.random.default_rng(0)
    truth = 3 + 0.5 * rng.standard_normal((600, 1, 1)) + 0.5 * rng.standard_normal((300, 1))
    coords = rng.integers([600, 300, 100], size=(12_000, 3))
    values = rng.normal(truth[coords[:, 0], coords[:, 1], 0])
    tomorrow = np.argwhere(truth) + np.array([0, 0, 100])

    def error():
        model = completion(
            (coords[coords[:, 2] == t], values[coords[:, 2] == t]) for t in range(100)
        )
        return np.std(model.predict(tomorrow) - truth.ravel())

    holding_all = error()
    monkeypatch.setattr(schedule, "ENOUGH_ENTRIES", 1000)
    monkeypatch.setattr(schedule, "_ENOUGH_PER_ID", 0)
    assert error() < 1.1 * holding_all < 0.35
