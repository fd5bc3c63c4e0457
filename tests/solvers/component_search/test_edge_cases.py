import numpy as np
import pytest

from tensortide import StreamingCP

pytestmark = pytest.mark.parametrize("loss", ["poisson", "gaussian"])


def is_finite(model):
    return all(np.isfinite(factor).all() for factor in model.factors)


@pytest.mark.parametrize("first", [1, 2])
def test_a_constant_tensor(loss, first):
    coords = np.argwhere(np.ones((3, 3, 2)))
    for seed in range(5):
        model = StreamingCP(3, loss=loss, seed=seed)
        for batch in coords[coords[:, 2] < first], coords[coords[:, 2] >= first]:
            model.partial_fit(batch, np.full(len(batch), 5))
        assert model.predict(coords) == pytest.approx(np.full(18, 5), rel=0.02)


@pytest.mark.parametrize("one_by_one", [False, True])
def test_one_event_and_then_new_users(loss, one_by_one):
    model = StreamingCP(16, loss=loss).partial_fit([[0, 0, 0]], [1])
    assert model.predict([[0, 0, 0]]) == pytest.approx([1], rel=0.01)
    users = np.arange(1, 51)
    coords = np.column_stack([users, users % 2, users if one_by_one else np.ones(50, int)])
    for batch in np.split(coords, 50 if one_by_one else 1):
        model.partial_fit(batch, np.ones(len(batch)))
    assert is_finite(model)
    expected = model.predict(coords)
    # One by one, they are 50 separate patterns for 16 components.
    assert expected.mean() > (0.25 if one_by_one else 0.9)
    assert expected.max() < 1.1


@pytest.mark.parametrize("late", [False, True])
def test_values_for_one_cell_add_up(loss, late):
    model = StreamingCP(2, loss=loss)
    if late:
        model.partial_fit([[0, 0, 0]], [2]).partial_fit([[0, 0, 0]], [3])
    else:
        model.partial_fit([[0, 0, 0], [0, 0, 0]], [2, 3])
    assert model.predict([[0, 0, 0]]) == pytest.approx([5], rel=0.01)


@pytest.mark.parametrize("half_life", [None, 5])
def test_a_stream_that_starts_with_zeros_still_learns(loss, half_life):
    model = StreamingCP(2, loss=loss, half_life=half_life)
    for step in range(30):
        model.partial_fit([[0, 0, step], [1, 1, step]], [0, 0] if step < 12 else [3, 3])
        assert is_finite(model)
        if step >= 20:
            assert model.predict([[0, 0, step], [1, 1, step]]) == pytest.approx([3, 3], rel=0.1)


def test_zeros_on_ever_new_ids_leave_no_trace(loss):
    for seed in range(30):
        rng, model = np.random.default_rng(seed), StreamingCP(4, loss=loss, seed=seed)
        for step in range(13):
            coords = np.column_stack([rng.integers(0, 10 + 2 * step, (20, 2)), np.full(20, step)])
            model.partial_fit(coords, np.full(20, 5 * (step == 12)))
        assert 0 < model.predict(coords).mean() < 10


@pytest.mark.parametrize("streamed", [False, True])
def test_counts_of_very_different_sizes(loss, streamed):
    coords, values = np.array([[0, 0, 0], [1, 1, 1], [2, 2, 2]]), np.array([1, 2, 1_000_000])
    for seed in range(50):
        model = StreamingCP(3, loss=loss, seed=seed)
        for batch in np.split(np.arange(3), 3 if streamed else 1):
            model.partial_fit(coords[batch], values[batch], trusted=True)
        # Least squares rightly ignores errors that are a millionth of the largest value.
        margin = 0.1 if loss == "poisson" else 10
        assert model.predict(coords) == pytest.approx(values, rel=1e-3, abs=margin)


def test_four_large_modes(loss):
    rng = np.random.default_rng(0)
    ids = rng.choice(100_000, (2, 4), replace=False)
    model = StreamingCP(4, loss=loss)
    for step in range(3):
        noise = np.vstack([rng.integers(0, 100_000, (500, 4)), np.full((1, 4), 99_999)])
        coords = np.column_stack([np.vstack([ids, noise]), np.full(503, step)])
        model.partial_fit(coords, np.r_[1e4, 2e4, np.ones(501)])
    assert model.shape == (*[100_000] * 4, 3)
    assert is_finite(model)
    assert model.predict(coords[:2]) == pytest.approx([1e4, 2e4], rel=0.1)


def test_a_user_and_an_item_that_are_both_new(loss):
    model = StreamingCP(4, loss=loss)
    for step in range(20):
        model.partial_fit([[0, 0, step], [1, 1, step]], [4, 2])
    model.partial_fit([[0, 0, 20], [1, 1, 20], [2, 2, 20]], [4, 2, 1])
    known, new = np.split(model.predict([[0, 0, 20], [1, 1, 20], [2, 2, 20]]), [2])
    assert known == pytest.approx([4, 2], rel=0.3)
    assert -0.01 < new[0] < 1.1


@pytest.mark.parametrize("rank", [1, 4])
def test_one_window_does_not_undo_a_hundred(loss, rank):
    model = StreamingCP(rank, loss=loss)
    for step in range(100):
        model.partial_fit([[0, 0, step]], [5])
    model.partial_fit([[0, 1, 100]], [5])
    liked, other = model.predict([[0, 0, 99], [0, 1, 99]])
    assert liked == pytest.approx(5, rel=0.05)
    assert abs(other) < 0.25


@pytest.mark.parametrize("half_life", [None, 3])
def test_time_may_jump(loss, half_life):
    model = StreamingCP(2, loss=loss, half_life=half_life)
    for step in (5, 6, 100_000, 100_001, 50):
        model.partial_fit([[0, 0, step], [1, 0, step]], [2, 4])
        assert model.predict([[0, 0, step], [1, 0, step]]) == pytest.approx([2, 4], rel=0.02)
    assert model.predict([[0, 0, 5], [0, 0, 70]]) == pytest.approx([2, 0], abs=0.05)


@pytest.mark.parametrize("scale", [1e-12, 1e14])
def test_the_scale_of_the_values_does_not_matter(loss, scale):
    model = StreamingCP(4, loss=loss)
    for step in range(12):
        coords = [[0, 0, step], [1, 0, step], [2, 1, step]]
        values = np.array([1, 2, 1 + step % 3]) * scale
        model.partial_fit(coords, values)
    np.testing.assert_allclose(model.predict(coords), values, rtol=0.05)


@pytest.mark.parametrize("half_life", [None, 4])
def test_a_rank_far_above_the_datas_stays_stable(loss, half_life):
    for seed in range(10):
        rng, seen = np.random.default_rng(seed), []
        model = StreamingCP(6, loss=loss, seed=seed, half_life=half_life)
        for step in range(30):
            coords = np.unique(np.column_stack([rng.integers(0, 2, (2, 2)), [step] * 2]), axis=0)
            model.partial_fit(coords, rng.integers(1, 10, len(coords)))
            seen.append(coords)
        assert np.abs(model.predict(np.vstack(seen))).max() < 25


def test_20_000_windows_keep_their_scale(loss):
    model = StreamingCP(2, loss=loss, half_life=50)
    coords, values = np.array([[0, 0, 0], [1, 0, 0], [2, 1, 0]]), np.array([1.0, 2.0, 0.0])
    for step in range(20_000):
        coords[:, 2], values[2] = step, 1 + step % 3
        model.partial_fit(coords, values)
    assert model.predict(coords) == pytest.approx(values, rel=0.01)
    assert model.predict([[0, 0, 100], [1, 0, 100]]) == pytest.approx([1, 2], rel=0.01)
    for factor in model.factors[:-1]:
        sizes = np.linalg.norm(factor, ord=1 if loss == "poisson" else 2, axis=0)
        assert sizes == pytest.approx([1, 1], rel=1e-3)


@pytest.mark.parametrize("half_life", [None, 3])
def test_tiny_batches_that_jump_in_scale_stay_bounded(loss, half_life):
    for seed in range(10):
        rng, seen = np.random.default_rng(seed), []
        model = StreamingCP(16, loss=loss, seed=seed, half_life=half_life)
        scales = np.repeat(rng.choice([0, 1e-6, 1, 1e6, 1e15], 6), rng.integers(1, 6, 6))
        for step, scale in enumerate(scales):
            count = rng.integers(1, 6)
            seen.append(np.column_stack([rng.integers(0, 4, (count, 2)), np.full(count, step)]))
            model.partial_fit(seen[-1], scale * rng.random(count))
            assert np.abs(model.predict(np.vstack(seen))).max() <= 10 * scales[: step + 1].max()
