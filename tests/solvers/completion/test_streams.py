"""Small, odd and long streams give sensible predictions."""

import numpy as np
import pytest
from pytest import approx

from support.low_rank import completion, dense, planted
from tensortide import Client
from tensortide.solvers.completion import schedule

LOSSES = ["gaussian", "poisson", "poisson-log", "gamma", "beta"]


def cells(*shape):
    return np.argwhere(np.ones(shape))


def window(step, values):
    """Every cell of a matrix, at one time step."""
    values = np.asarray(values, float)
    return cells(*values.shape, 1) + np.array([0, 0, step]), values.ravel()


@pytest.mark.parametrize("loss", LOSSES)
def test_a_constant_tensor_with_and_without_hidden_cells(loss):
    model = completion([(cells(3, 3, 2), np.full(18, 5))], rank=3, loss=loss)
    assert model.predict(cells(3, 3, 2)) == approx(5, rel=0.02)
    shown = np.random.default_rng(0).permutation(cells(4, 4, 2))[6:]
    model = completion([(shown, np.full(26, 4))], loss=loss)
    assert model.predict(cells(5, 5, 3)) == approx(4, rel=0.02)


@pytest.mark.parametrize("loss", ["bernoulli-odds", "bernoulli-logit"])
def test_a_run_of_yes_does_not_stop_the_learning_of_no(loss):
    model = completion([window(step, np.ones((4, 4))) for step in range(5)], loss=loss)
    assert model.predict(cells(5, 5, 6)).min() > 0.9
    for step in range(5, 30):
        model.partial_fit(*window(step, [[1, 1, 1, 0]] * 4))
    assert model.predict([[0, 0, 30], [0, 3, 30]]) == approx([1, 0], abs=0.2)


@pytest.mark.parametrize("loss", LOSSES)
def test_one_event_then_fifty_new_users(loss):
    model = completion([([[0, 0, 0]], [4])], loss=loss)
    assert model.predict([[0, 0, 0], [9, 9, 9]]) == approx(4, rel=0.05)
    for user in range(1, 51):
        model.partial_fit([[user, 0, user]], [3 + user % 3])
        model.partial_fit(np.empty((0, 3), int), [])
    assert model.predict([[50, 0, 50], [51, 0, 51], [51, 1, 51]]) == approx(4, abs=1.1)


def test_new_ids_start_from_the_others_and_move_toward_their_entries():
    rng = np.random.default_rng(0)
    ratings = 3 + 0.5 * rng.standard_normal((30, 1)) + np.linspace(-1, 1, 20)
    noisy = [window(step, rng.normal(ratings, 0.7)) for step in range(3)]
    model = completion(noisy)
    assert model.predict([[30, 0, 3], [30, 19, 3], [30, 20, 3]]) == approx([2, 4, 3], abs=0.3)
    model.partial_fit([[30, 20, 3]], [5])
    assert 3.5 < model.predict([[30, 20, 4]])[0] < 4.9


def test_an_explicit_zero_is_an_observation():
    model = completion(window(step, [[5, 0], [5, 0], [5, 0]]) for step in range(4))
    assert model.predict([[0, 0, 4], [0, 1, 4]]) == approx([5, 0], abs=0.05)
    assert completion([window(0, np.zeros((3, 3)))]).predict(cells(4, 4, 2)) == approx(0)


def test_the_latest_value_of_a_cell_wins():
    cell = [[0, 0, 0]]
    assert completion([(cell * 2, [2, 3])]).predict(cell) == approx(3)
    assert completion((cell, [value]) for value in range(2, 9)).predict(cell) == approx(8)

    data = planted()
    wrong = data.values.copy()
    wrong[7] = 1000
    corrected = completion([(data.coords, wrong), (data.coords[7:8], data.values[7:8])])
    assert data.error(corrected) < 0.05


@pytest.mark.parametrize("loss", ["gaussian", "poisson-log"])
def test_a_cell_sent_again_wins_at_once_even_if_no_refit_is_affordable(loss):
    pattern = 10 * np.outer([1, 2, 3], [1, 2, 3, 4])
    batches = [window(t, pattern * (1 + t % 3)) for t in range(30)]
    model = completion([map(np.concatenate, zip(*batches, strict=True))], loss=loss)
    for level in 2, 0.5, 3:
        model.state.meta["completion/recent"]["credit"] = 0
        coords, values = window(27, pattern * level)
        assert model.partial_fit(coords, values).predict(coords) == approx(values, rel=0.05)
    assert model.predict(batches[26][0]) == approx(batches[26][1], rel=0.05)


@pytest.mark.parametrize("loss", LOSSES)
def test_taking_back_values_that_never_fitted_stays_bounded(loss):
    pattern = 10 * np.outer([1, 2, 3], [1, 2, 3, 4])
    batches = [window(t, pattern * (1 + t % 3)) for t in range(30)]
    model = completion([map(np.concatenate, zip(*batches, strict=True))], loss=loss)
    for level in 0.5, 3, 0.1, 1:
        model.state.meta["completion/recent"].update(credit=0, wait=1000)
        model.partial_fit(*window(27, pattern * level))
        assert np.abs(model.predict(cells(3, 4, 30))).max() < 1000


@pytest.mark.parametrize("loss", ["gaussian", "gamma", "beta"])
def test_a_step_far_below_all_before_it_is_fitted_at_once(loss):
    pattern = 10 * np.outer([1, 2, 3], [1, 2, 3, 4])
    model = completion((window(t, pattern * (1 + t % 3)) for t in range(33)), loss=loss)
    coords, values = window(33, pattern / 5)
    assert model.partial_fit(coords, values).predict(coords) == approx(values, rel=0.05)


@pytest.mark.parametrize("loss", ["gaussian", "gamma", "beta"])
def test_tiny_values_give_the_same_model_in_their_unit(loss):
    pattern = np.outer([1, 2, 3], [1, 2, 3, 4])
    model = completion((window(t, 1e-12 * pattern) for t in range(6)), loss=loss)
    for step in 0, 5, 6:
        assert 1e12 * model.predict(window(step, pattern)[0]) == approx(pattern.ravel(), rel=0.01)


@pytest.mark.parametrize("loss", LOSSES)
def test_counts_of_very_different_sizes(loss):
    coords, counts = [[0, 0, 0], [1, 1, 0], [2, 2, 1]], [1, 2, 1_000_000]
    for seed in range(50):
        predictions = (
            completion(loss=loss, seed=seed)
            .partial_fit(coords, counts, trusted=True)
            .predict(cells(3, 3, 2))
        )
        assert (np.abs(predictions) < 2e6).all()
        assert predictions[-1] > (1e5 if loss in ("gamma", "beta") else 3e5)


def test_values_that_jump_by_many_orders_of_magnitude():
    rng, model = np.random.default_rng(0), completion(rank=4)
    for step, value in enumerate([0] * 12 + [5] * 20 + [1e12, 0, -1e-20, 5]):
        coords = np.column_stack([rng.integers(30, size=(20, 2)), np.full(20, step)])
        model.partial_fit(coords, np.full(20, value))
    assert model.predict([[0, 0, 32]]) == approx(1e12, rel=0.01)
    assert np.abs(model.predict(cells(31, 31, 37))).max() < 1.1e12


def test_four_modes_of_100_000_ids():
    rng = np.random.default_rng(0)
    coords = rng.integers(100_000, size=(2000, 4))
    model = completion([(coords, rng.integers(1, 6, 2000))])
    assert model.predict(rng.integers(100_000, size=(100, 4))) == approx(3, abs=0.7)


@pytest.mark.parametrize("half_life", [None, 20])
@pytest.mark.parametrize("loss", LOSSES)
def test_one_window_of_liking_b_does_not_undo_a_hundred_of_liking_a(half_life, loss):
    likes_a = [window(step, [[5, 1]]) for step in range(100)]
    for last in [([[0, 1, 100]], [5]), window(100, [[1, 5]])]:
        model = completion([*likes_a, last], half_life=half_life, loss=loss)
        assert model.predict([[0, 0, 101]])[0] > 4


def test_half_life_follows_a_change_of_taste():
    rng = np.random.default_rng(0)
    before, after = rng.standard_normal((2, 12, 1)) * rng.standard_normal((2, 1, 12))
    before, after = before / before.std(), after / after.std()
    batches = [window(t, rng.normal(before if t < 150 else after, 0.1)) for t in range(200)]
    coords, truth = window(199, after)
    errors = [
        np.abs(completion(batches, rank=1, half_life=half_life).predict(coords) - truth).mean()
        for half_life in (5, None)
    ]
    assert errors[0] < 0.05 < errors[1] / 3


def test_the_coming_time_step_follows_a_slow_swing():
    pattern = np.outer([1, 2, 3], [1, 2, 3, 4])
    model = completion(window(t, pattern * (2 + np.sin(t / 8))) for t in range(88))
    coords, truth = window(88, pattern * (2 + np.sin(11)))
    assert model.predict(coords) == approx(truth, rel=0.15)


def test_late_entries_correct_their_time_row_and_time_may_jump():
    data = planted()
    coords, values = data.coords * [1, 1, 1000], data.values
    late = (coords[:, 2] == 5000) & (np.arange(len(values)) % 50 > 0)
    model = completion([(coords[~late], values[~late])])
    hidden = data.hidden[:, 2] == 5

    def error():
        return np.abs(model.predict(data.hidden[hidden] * [1, 1, 1000]) - data.truth[hidden]).mean()

    before = error()
    model.partial_fit(coords[late], values[late])
    assert error() < 0.04 < before


def test_a_batch_writes_only_the_rows_that_it_touches():
    model = completion([planted()[:2]])
    for table in model.state.tables.values():
        table.take_changes()
    model.partial_fit([[3, 4, 40], [3, 5, 40]], [0.5, -0.5])
    assert max(len(table.take_changes()) for table in model.state.tables.values()) == 2


def test_a_long_stream_keeps_its_scale_and_its_size(monkeypatch):
    monkeypatch.setattr(schedule, "ENOUGH_ENTRIES", 4000)
    rng, model = np.random.default_rng(0), completion(rank=2)
    pattern = np.outer([1, 2], [1, 2, 3])
    for step in range(20_000):
        model.partial_fit(*window(step, rng.normal(pattern, 0.1)))
        model.retain(10)
    assert model.predict(window(20_000, pattern)[0]) == approx(pattern.ravel(), abs=0.1)
    assert all(0.1 < np.abs(factor).max() < 10 for factor in model.factors)
    assert max(len(table.data) for table in model.state.tables.values()) < 8000


def test_predictions_stay_within_a_rating_scale():
    rng = np.random.default_rng(0)
    stars = np.clip(np.rint(3 + rng.normal(0, 1.5, (12, 1)) + rng.normal(0, 1.5, 12)), 1, 5)
    model = completion([window(step, stars) for step in range(2)], rank=2)
    unbounded = dense(model.factors)
    assert unbounded.max() > 5
    assert model.predict(cells(12, 12, 2)) == approx(unbounded.clip(1, 5).ravel(), rel=1e-5)
    user = int(unbounded[..., 1].max(axis=1).argmax())
    ranking = Client.from_state(model.state).top(1, {0: user, 2: 1}, k=12)
    assert ranking.scores.max() == 5
    assert (np.diff(unbounded[user, list(map(int, ranking.ids)), 1]) <= 1e-5).all()


def test_the_highest_value_of_one_cell_is_no_end_of_a_scale():
    table = np.outer([1, 2, 3, 4, 5], [1, 2, 3, 4, 5])
    batches = [(coords[:-1], values[:-1]) for coords, values in map(window, range(8), [table] * 8)]
    assert completion(batches).predict([[4, 4, 7]]) == approx(25, rel=0.05)
