from functools import reduce
from itertools import pairwise

import numpy as np
import pytest

from tensortide import StreamingCP
from tensortide.kernels.random import fill_uniform
from tensortide.solvers.dtd.solver import mode_order, start_scales

MU = 0.8


def full(factors):
    return khatri_rao(factors).sum(axis=1).reshape([len(f) for f in factors])


def khatri_rao(factors):
    return reduce(lambda a, b: (a[:, None] * b).reshape(-1, a.shape[1]), factors)


def dense_dtd(previous, start, delta, order, sweeps):
    """Weighted least squares on the whole tensor, a row at a time, straight from the objective."""
    box = tuple(slice(len(f)) for f in previous)
    target, weights = delta.copy(), np.ones(delta.shape)
    target[box] += full(previous)
    weights[box] = MU
    factors, losses = list(start), []
    for _ in range(sweeps):
        for n in order:
            design = khatri_rao(factors[:n] + factors[n + 1 :])
            roots = np.sqrt(np.moveaxis(weights, n, 0)).reshape(delta.shape[n], -1)
            targets = np.moveaxis(target, n, 0).reshape(roots.shape)
            factors[n] = np.array(
                [
                    np.linalg.lstsq(design * w[:, None], x * w)[0]
                    for w, x in zip(roots, targets, strict=True)
                ]
            )
        losses.append((weights * (target - full(factors)) ** 2).sum())
    return factors, losses


def starting_factors(previous, delta, batch):
    start = []
    for n, old in enumerate(previous):
        touched = np.unique(np.nonzero(delta)[n])
        new = touched[touched >= len(old)]
        factor = np.zeros((delta.shape[n], old.shape[1]))
        factor[: len(old)] = old
        if len(new):
            rows = np.empty((len(new), old.shape[1]))
            fill_uniform(rows, start_scales((old**2).sum(0), len(old), len(new)), 0, batch, n)
            factor[new] = rows
        start.append(factor)
    return start


def random_batch(rng, old_shape, shape, density, late):
    delta = rng.normal(2, 1, shape) * (rng.random(shape) < density)
    if not late:
        delta[tuple(slice(size) for size in old_shape)] = 0
    delta[tuple(size - 1 for size in shape)] = 1
    return delta


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("shape", "growth"),
    [
        ((30, 8), (3, 2)),
        ((30, 8), (0, 1)),
        ((12, 25, 4), (2, 3, 1)),
        ((12, 25, 4), (0, 0, 1)),
        ((12, 25, 4), (2, 0, 0)),
        ((6, 15, 5, 3), (1, 0, 2, 1)),
        ((4, 9, 3, 4, 3), (1, 1, 0, 1, 1)),
    ],
)
def test_matches_dense_least_squares(shape, growth, late):
    rng, rank = np.random.default_rng(0), 3
    model = StreamingCP(rank, solver="dtd", dtype="float64", max_iters=4, tol=0, forgetting=MU)
    previous = [np.zeros((0, rank))] * len(shape)
    order = range(len(shape))
    for batch in range(5):
        density = 0.6 if batch == 0 else 0.08
        delta = random_batch(rng, [len(f) for f in previous], shape, density, late)
        start = starting_factors(previous, delta, batch)
        expected, losses = dense_dtd(previous, start, delta, order, 4)

        model.partial_fit(np.argwhere(delta), delta[delta != 0])

        np.testing.assert_allclose(full(model.factors), full(expected), atol=1e-7)
        np.testing.assert_allclose(model.progress.losses, losses, rtol=1e-8)
        previous, shape = model.factors, np.add(shape, growth)
        order = mode_order(np.array([f.T @ f for f in previous]), rank, len(previous[-1]))


@pytest.mark.parametrize(("dtype", "slack"), [("float64", 1e-5), ("float32", 1e-4)])
@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_loss_never_rises(order, dtype, slack):
    rng = np.random.default_rng(order)
    model = StreamingCP(6, solver="dtd", dtype=dtype, max_iters=15, tol=0)
    for step in range(40):
        coords = rng.integers(0, 10 + step, (200, order))
        coords[:, -1] = step - (rng.random(200) < 0.1) * min(step, 3)
        values = rng.normal(1, 1, 200)
        losses = model.partial_fit(coords, values).progress.losses
        assert len(losses) == 15
        assert all(b <= a + slack * (values**2).sum() for a, b in pairwise(losses))


def test_stops_once_converged():
    coords = np.argwhere(np.ones((4, 5, 6)))
    model = StreamingCP(1, solver="dtd", max_iters=100).partial_fit(coords, (coords + 1).prod(1))
    assert len(model.progress.losses) < 5
    assert model.progress.fit == pytest.approx(1, abs=1e-3)


def test_a_stream_that_starts_with_zeros_still_learns():
    model = StreamingCP(2, solver="dtd")
    for step in range(8):
        model.partial_fit([[0, 0, step], [1, 1, step]], [0, 0] if step < 4 else [3, 3])
    assert model.predict([[0, 0, 7], [1, 1, 7]]) == pytest.approx([3, 3], rel=0.05)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_rank_far_above_the_datas_stays_stable(dtype):
    for seed in range(40):
        rng, seen = np.random.default_rng(seed), []
        model = StreamingCP(6, solver="dtd", dtype=dtype, seed=seed)
        for step in range(30):
            coords = np.unique(np.column_stack([rng.integers(0, 2, (2, 2)), [step] * 2]), axis=0)
            model.partial_fit(coords, rng.integers(1, 10, len(coords)))
            seen.append(coords)
        assert np.abs(model.predict(np.vstack(seen))).max() < 20


def test_retiring_time_rows_changes_nothing_else():
    rng = np.random.default_rng(1)
    kept, trimmed = (StreamingCP(3, solver="dtd", dtype="float64", tol=0) for _ in range(2))
    for step in range(80):
        coords = np.column_stack([rng.integers(0, 12, (60, 2)), np.full(60, step)])
        values = 1.0 + coords[:, 0] * (step % 3) + coords[:, 1]
        kept.partial_fit(coords, values)
        trimmed.partial_fit(coords, values).retain(4)
    *others, time = kept.factors
    np.testing.assert_allclose(full(trimmed.factors), full([*others, time[-4:]]), atol=1e-6)
