"""Tiny, extreme and very long inputs."""

import numpy as np
import pytest

from tensortide import StreamingCP

COUNTS = [("poisson", "online-gcp"), ("poisson-log", "online-gcp"), ("poisson-log", "auto")]
AMOUNTS = [("gaussian", "online-gcp"), *COUNTS]
POSITIVE = [(loss, solver) for loss in ("gamma", "beta") for solver in ("online-gcp", "auto")]
BINARY = [(f"bernoulli-{link}", s) for link in ("odds", "logit") for s in ("online-gcp", "auto")]


def each(cases):
    return pytest.mark.parametrize(("loss", "solver"), cases)


def every_cell(*shape):
    return np.argwhere(np.ones(shape))


def is_finite(model):
    return all(np.isfinite(factor).all() for factor in model.factors)


@each(AMOUNTS + POSITIVE + BINARY)
def test_a_constant_tensor_is_predicted(loss, solver):
    cells, value = every_cell(3, 3, 2), 1 if "bernoulli" in loss else 5
    model = StreamingCP(3, loss=loss, solver=solver).partial_fit(cells, [value] * 18)
    assert model.predict(cells) == pytest.approx([value] * 18, rel=0.05)


@each(AMOUNTS + BINARY)
def test_one_event_and_then_fifty_new_users(loss, solver):
    model = StreamingCP(16, loss=loss, solver=solver).partial_fit([[0, 0, 0]], [1])
    users = [[user, 0, 1] for user in range(1, 51)]
    predictions = model.partial_fit(users, [1] * 50).predict(users)
    assert is_finite(model)
    assert ((predictions > 0.3) & (predictions < 1.5)).all()


@each(AMOUNTS)
def test_a_cell_sent_as_two_and_as_three_counts_five(loss, solver):
    model = StreamingCP(2, loss=loss, solver=solver).partial_fit([[0, 0, 0]] * 2, [2, 3])
    assert model.predict([[0, 0, 0]]) == pytest.approx([5], rel=0.05)


@each(AMOUNTS + BINARY)
def test_empty_batches_and_batches_of_zeros_between_full_ones(loss, solver):
    model = StreamingCP(
        2, loss=loss, solver=solver, **({} if solver == "auto" else {"gcp": {"warm_start": 1}})
    )
    for step in range(6):
        cells = every_cell(2, 2, 1) + np.array([0, 0, step])
        model.partial_fit([], []).partial_fit(cells, [step % 2] * 4)
    assert model.predict([[0, 0, 4], [0, 0, 5]]) == pytest.approx([0, 1], abs=0.3)


@each(COUNTS)
def test_counts_of_one_two_and_a_million_under_fifty_seeds(loss, solver):
    cells = [[0, 0, 0], [1, 1, 0], [2, 2, 0]]
    for seed in range(50):
        model = StreamingCP(3, loss=loss, solver=solver, seed=seed)
        model.partial_fit(cells, [1, 2, 1e6], trusted=True)
        assert is_finite(model)
        assert model.predict(cells)[2] == pytest.approx(1e6, rel=0.2)


@each([COUNTS[0], COUNTS[2], BINARY[1]])
def test_four_modes_of_a_hundred_thousand_ids(loss, solver):
    rng, model = np.random.default_rng(0), StreamingCP(4, loss=loss, solver=solver)
    for step in range(2):
        cells = np.insert(rng.integers(100_000, size=(200, 4)), 4, step, axis=1)
        model.partial_fit(cells, np.ones(200))
    assert is_finite(model)
    assert 0 < model.predict(cells).mean() <= 1.1


@pytest.mark.parametrize("loss", ["gaussian", "poisson", "poisson-log", "gamma", "beta"])
def test_six_hidden_cells_and_a_new_user_with_a_new_item(loss):
    cells = np.random.default_rng(0).permutation(every_cell(4, 4, 2))
    model = StreamingCP(3, loss=loss, missing="unknown", solver="online-gcp")
    assert model.partial_fit(cells[6:], [4] * 26).predict(cells) == pytest.approx([4] * 32, rel=0.1)
    assert model.partial_fit([[4, 4, 2]], [4]).predict([[4, 4, 2]]) == pytest.approx([4], rel=0.1)


@each([COUNTS[0], COUNTS[2], BINARY[1], BINARY[3]])
def test_a_hundred_windows_of_liking_a_outweigh_one_of_b(loss, solver):
    model = StreamingCP(2, loss=loss, solver=solver)
    for step in range(100):
        model.partial_fit([[0, 0, step]], [1])
    model.partial_fit([[0, 1, 100]], [1])
    assert model.predict([[0, 0, 99]]) == pytest.approx([1], abs=0.2)


@pytest.mark.parametrize("scale", [1e-12, 1e15])
def test_the_scale_of_gaussian_values_does_not_matter(scale):
    model = StreamingCP(2, solver="online-gcp", gcp={"warm_start": 1})
    for step in range(4):
        cells = every_cell(3, 3, 1) + np.array([0, 0, step])
        values = (cells[:, 0] - 0.5) / 2
        model.partial_fit(cells, scale * values)
    assert model.predict(cells) / scale == pytest.approx(values, abs=0.05)


def test_twenty_thousand_windows_keep_their_scale():
    # Cells that are always 1 pull the odds towards infinity.
    gcp = {"epoch_steps": 1}
    model = StreamingCP(2, loss="bernoulli-odds", solver="online-gcp", max_iters=1, gcp=gcp)
    for step in range(20_000):
        cells = [[0, 0, step], [1, 1, step]]
        model.partial_fit(cells, [1, 1]).retain(5)
    assert (model.predict(cells) > 0.9).all()
    assert np.linalg.norm(model.factors[0], axis=0) == pytest.approx([1, 1], abs=0.01)
    assert model.factors[2].max() < 1e4


def test_patterns_that_take_turns_both_become_certain():
    model = StreamingCP(2, loss="bernoulli-odds")
    for step in range(24):
        cells = every_cell(3, 3, 1) + np.array([3 * (step % 2), 3 * (step % 2), step])
        model.partial_fit(cells, np.ones(9))
    assert model.predict([[0, 0, 22], [3, 3, 23], [0, 0, 23]]) == pytest.approx([1, 1, 0], abs=0.1)


@pytest.mark.parametrize("loss", ["poisson-log", "bernoulli-logit"])
def test_a_new_pattern_takes_a_dead_ones_place_under_a_log_link(loss):
    rng, model, cells = np.random.default_rng(0), StreamingCP(3, loss=loss), every_cell(30, 30, 1)
    block = np.where(cells[:, 0] // 10 == cells[:, 1] // 10, cells[:, 0] // 10, -1)
    for step in range(90):
        cells[:, 2], active = step, np.isin(block, [0, 1 if step < 30 else 2])
        events = cells[rng.random(900) < np.where(active, 0.6, 0.002)]
        model.partial_fit(events, np.ones(len(events)))
    means = [model.predict(cells[block == number]).mean() for number in (-1, 0, 1, 2)]
    assert means == pytest.approx([0, 0.6, 0, 0.6], abs=0.15)
