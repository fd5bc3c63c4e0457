"""What users see of online-gcp, and of auto for the losses that it serves."""

import numpy as np
import pytest

from tensortide import StreamingCP, global_losses, local_losses
from tensortide.core.losses import expected_values
from tensortide.errors import InputError

OTHER_LOSSES = ["poisson-log", "bernoulli-odds", "bernoulli-logit"]
ONLINE = [(loss, "online-gcp") for loss in ["gaussian", "poisson", *OTHER_LOSSES]]
AUTO = [(loss, "auto") for loss in OTHER_LOSSES]
SIZE = 12


def means(loss, step, groups=(0, 1)):
    """Blocks of four by four ids, whose activity rises and falls."""
    result = np.full((SIZE, SIZE), 0.02)
    for group in groups:
        block = slice(4 * group, 4 * group + 4)
        result[block, block] = 0.7 + 0.2 * np.sin(step + group)
    return result if "bernoulli" in loss else 6 * result


def window(loss, step, groups=(0, 1)):
    rng, mean = np.random.default_rng(step), means(loss, step, groups)
    values = rng.random(mean.shape) < mean if "bernoulli" in loss else rng.poisson(mean)
    return np.insert(np.argwhere(values), 2, step, axis=1), values[values > 0].astype(float)


def predicted(model, step):
    cells = np.insert(np.argwhere(np.ones((SIZE, SIZE))), 2, step, axis=1)
    return model.predict(cells).reshape(SIZE, SIZE)


def streamed(loss, solver, steps, rank=3, **settings):
    model = StreamingCP(rank, loss=loss, solver=solver, **settings)
    for step in range(steps):
        model.partial_fit(*window(loss, step))
    return model


def error(model, loss, step, groups=(0, 1)):
    truth = means(loss, step, groups)
    return np.linalg.norm(predicted(model, step) - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize(("loss", "solver"), ONLINE + AUTO)
def test_learns_a_stream_and_still_explains_its_start(loss, solver):
    model = streamed(loss, solver, 30)
    assert np.mean([error(model, loss, step) for step in range(5)]) < 0.4
    assert np.mean([error(model, loss, step) for step in range(25, 30)]) < 0.36
    assert 0.3 < model.progress.fit < 1


def test_learns_with_semi_stratified_samples():
    model = streamed("poisson", "online-gcp", 20, gcp={"sampling": "semi-stratified"})
    assert error(model, "poisson", 19) < 0.36


@pytest.mark.parametrize(("loss", "solver"), AUTO)
def test_a_pattern_that_starts_later_is_learnt_and_the_others_stay_in_place(loss, solver):
    model = streamed(loss, solver, 40, rank=4)
    before = model.factors
    # With odds, only about four seeds in ten find the pattern within 40 steps, and eight within 90.
    stop = 130 if loss == "bernoulli-odds" else 80
    for step in range(40, stop):
        model.partial_fit(*window(loss, step, groups=(0, 1, 2)))
    assert np.mean([error(model, loss, step, (0, 1, 2)) for step in range(stop - 5, stop)]) < 0.36
    assert np.mean([error(model, loss, step) for step in range(5)]) < 0.36
    strongest = np.linalg.norm(before[-1], axis=0).argmax()
    for old, new in zip(before[:2], model.factors, strict=False):
        assert old[:, strongest] @ new[:, strongest] > 0.6 * np.square(old[:, strongest]).sum()


@pytest.mark.parametrize(("loss", "solver"), [("poisson", "online-gcp"), *AUTO])
def test_half_life_follows_a_change_that_the_rank_has_no_room_for(loss, solver):
    errors = []
    for half_life in (None, 5):
        rank = 2 if loss in ("poisson-log", "bernoulli-logit") else 1
        model = StreamingCP(rank, loss=loss, solver=solver, half_life=half_life)
        for step in range(70):
            model.partial_fit(*window(loss, step, groups=[2 * (step >= 45)]))
        errors.append(np.mean([error(model, loss, step, [2]) for step in range(60, 70)]))
    assert errors[1] < 0.8 * errors[0]


@pytest.mark.parametrize(("loss", "solver"), [ONLINE[0], ONLINE[1], *AUTO])
def test_late_entries_correct_their_own_step(loss, solver):
    model, (coords, values) = StreamingCP(3, loss=loss, solver=solver), window(loss, 12)
    for step in range(12):
        model.partial_fit(*window(loss, step, groups=(0, 1)[: 1 + step % 2]))
    late = (coords[:, :2] // 4 == 1).all(axis=1)
    model.partial_fit(coords[~late], values[~late]).partial_fit(*window(loss, 13))
    before, next_before = predicted(model, 12), predicted(model, 13)
    after = predicted(model.partial_fit(coords[late], values[late]), 12)
    missed = values[late].sum()
    if "bernoulli" in loss:
        missed -= before[tuple(coords[late, :2].T)].sum()
    assert 0.4 * missed < (after - before)[4:8, 4:8].sum() < 1.3 * missed
    assert after[:4, :4].sum() == pytest.approx(before[:4, :4].sum(), rel=0.3)
    assert predicted(model, 13).sum() == pytest.approx(next_before.sum(), rel=0.2)


def test_a_batch_writes_rows_in_proportion_to_its_size_and_not_to_the_ids():
    ids, gcp = np.arange(30_000), {"warm_start": 1}
    model = StreamingCP(2, loss="poisson", solver="online-gcp", gcp=gcp, tol=1)
    model.partial_fit(np.column_stack([ids, ids % 5, 0 * ids]), np.ones(len(ids)))
    tables = model.state.tables.values()
    for table in tables:
        table.take_changes()
    model.partial_fit([[7, 2, 1], [30_000, 1, 1]], [1, 1])
    assert max(len(table.take_changes()) for table in tables) < 2100


@pytest.mark.parametrize("loss", ["gaussian", "poisson", "poisson-log", "gamma", "beta"])
def test_unknown_cells_are_filled_in(loss):
    rng = np.random.default_rng(0)
    truth = np.einsum("i,j,k->ijk", *(rng.uniform(1, 1.5, size) for size in (12, 12, 14)))
    truth, given = expected_values(loss, truth), rng.random(truth.shape) < 0.5
    model = StreamingCP(1, loss=loss, missing="unknown", solver="online-gcp")
    for step in range(14):
        mask = given & (np.arange(14) == step)
        model.partial_fit(np.argwhere(mask), truth[mask])
    np.testing.assert_allclose(model.predict(np.argwhere(~given)), truth[~given], rtol=0.1)
    assert truth.min() < model.predict([[99, 99, 14]])[0] < truth.max()


def test_local_loss_is_of_its_own_time_and_global_loss_of_today():
    gcp = {"loss_zeros": 50_000}
    model = streamed("poisson", "online-gcp", 12, gcp=gcp)
    coords, values = window("poisson", 11)

    def exact():
        logs = np.log(model.predict(coords))
        return (predicted(model, 11).sum() - values @ logs) / (values @ values)

    then = exact()
    for step in range(12, 30):
        model.partial_fit(*window("poisson", step, groups=[2]))
    assert local_losses(model)[11] == pytest.approx(then, abs=0.002)
    assert global_losses(model, coords, values) == pytest.approx([exact()], abs=0.002)
    assert exact() > then + 0.004
    with pytest.raises(InputError, match="online-gcp"):
        local_losses(StreamingCP())


def test_a_rate_that_is_far_too_high_is_rolled_back_and_cut():
    model = streamed("gaussian", "online-gcp", 12, max_iters=4, gcp={"time_rate": 10.0})
    start, *_, end = model.progress.losses[:4]
    assert end < start
    assert model.progress.losses == sorted(model.progress.losses, reverse=True)


@pytest.mark.parametrize("name", ["factor_penalty", "time_penalty"])
def test_a_penalty_shrinks_its_factors(name):
    slow = {"warm_start": 1, "factor_rate": 0.001}
    plain, shrunk = (
        streamed("gaussian", "online-gcp", 12, gcp=g) for g in (slow, slow | {name: 30.0})
    )
    mode = 0 if name == "factor_penalty" else 2
    assert np.linalg.norm(shrunk.factors[mode]) < 0.7 * np.linalg.norm(plain.factors[mode])
