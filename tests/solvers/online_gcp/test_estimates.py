"""The objective and its gradient, against sums over every cell and against finite differences."""

from typing import get_args

import numpy as np
import pytest

from tensortide.backends.cpu import CpuBackend
from tensortide.core.losses import Loss, expected_values
from tensortide.core.settings import parse_settings
from tensortide.kernels import losses
from tensortide.kernels.adam import adam_step
from tensortide.kernels.rows import padded
from tensortide.solvers.online_gcp import active_rows
from tensortide.solvers.online_gcp.active_rows import ActiveRows, RowSelection, select_rows
from tensortide.solvers.online_gcp.descent import GcpBatch
from tensortide.solvers.online_gcp.history import (
    LossHistoryTerm,
    Reservoir,
    SquaredHistoryTerm,
    peak_cells,
)
from tensortide.solvers.online_gcp.objective import ComponentRidge, Objective, Ridge, Sampler
from tensortide.state import State
from tensortide.tensor.entries import gather_entries

RANK, SHAPE, ALL_MODES = 2, (9, 5, 2), range(3)
SAMPLERS = ["stratified", "semi-stratified"]


def full(factors):
    return np.einsum("ir,jr,kr->ijk", *factors)


def example(loss):
    """Factors, and a tensor in which the last four rows of mode 0 are empty."""
    rng = np.random.default_rng(0)
    factors = [rng.uniform(0.3, 1, (size, RANK)) for size in SHAPE]
    tensor = (rng.random(SHAPE) < 0.6) * (1.0 if "bernoulli" in loss else rng.integers(1, 4, SHAPE))
    tensor[5:] = 0
    return factors, tensor.astype(float)


def batch_of(factors, tensor, rng, **settings):
    entries = gather_entries(np.argwhere(tensor), tensor[tensor != 0], "sum", "float64")
    selections = [
        select_rows(rows, np.zeros(len(rows), bool), np.arange(size), rng.random())
        for rows, size in zip(entries.rows[:2], SHAPE, strict=False)
    ]
    selections.append(RowSelection(entries.rows[2], np.zeros(2, bool), 2))
    rows = [padded(f[s.rows], "float64") for f, s in zip(factors, selections, strict=True)]
    checked = parse_settings({"rank": RANK, "solver": "online-gcp", "dtype": "float64", **settings})
    active = ActiveRows(selections, rows)
    return checked, GcpBatch(checked, entries, active, np.ones(2, bool), CpuBackend(), rng)


def objective_of(settings, batch, terms=()):
    sampler = Sampler(settings, batch.entries, batch.active, batch.fresh, CpuBackend(), batch.rng)
    return Objective(batch.active, sampler, list(terms))


def summed_loss(loss, tensor, model):
    code = losses.loss_code(loss)
    return sum(losses.value(code, x, m) for x, m in zip(tensor.flat, model.flat, strict=True))


def finite_differences(function, factors):
    slopes = [np.empty_like(factor) for factor in factors]
    for factor, slope in zip(factors, slopes, strict=True):
        for index in np.ndindex(factor.shape):
            centre = factor[index]
            factor[index] = centre + 1e-6
            above = function(factors)
            factor[index] = centre - 1e-6
            slope[index] = (above - function(factors)) / 2e-6
            factor[index] = centre
    return np.vstack(slopes)


def assert_unbiased(estimates, truth):
    estimates = np.array(estimates)
    error = estimates.std(axis=0) / np.sqrt(len(estimates))
    assert (np.abs(estimates.mean(axis=0) - truth) <= 4.5 * error + 1e-6).all()
    assert error.max() < 0.06 * np.abs(truth).max()


@pytest.mark.parametrize("loss", get_args(Loss))
def test_gradient_of_given_cells_history_and_penalties_matches_finite_differences(loss):
    previous, tensor = example(loss)
    rng = np.random.default_rng(1)
    settings, batch = batch_of(previous, tensor, rng, loss=loss, missing="unknown")
    active, past, late = batch.active, rng.random((3, RANK)), np.array([0.7, 0.0])
    penalties = np.repeat([0.3, 0.3, 0.2], SHAPE)
    ridges = Ridge(active, penalties), ComponentRidge(active, np.array([0.1, 0.4]))
    objective = objective_of(
        settings, batch, [SquaredHistoryTerm(active, RANK, past.T @ past, late), *ridges]
    )
    active.values[:, :RANK] += rng.uniform(0, 0.3, (sum(SHAPE), RANK))
    objective.moved(ALL_MODES)

    def exact(factors):
        moved = full([*factors[:2], past]) - full([*previous[:2], past])
        history = (moved**2).sum() + (late * (full(factors) - full(previous)) ** 2).sum()
        ridge = penalties @ (np.vstack(factors) ** 2).sum(axis=1)
        ridge += np.einsum("ir,jr,kr,k->", *(f**2 for f in factors), [0.1, 0.4])
        given = tensor != 0
        return summed_loss(loss, tensor[given], full(factors)[given]) + (history + ridge) / 2

    factors = [rows[:, :RANK].copy() for rows in active.modes]
    expected = finite_differences(exact, factors)
    assert objective.value()[0] == pytest.approx(exact(factors))
    np.testing.assert_allclose(objective.gradient(ALL_MODES)[:, :RANK], expected, atol=1e-6)
    np.testing.assert_allclose(objective.gradient(range(2, 3))[:, :RANK], expected[-2:], atol=1e-6)


@pytest.mark.parametrize("sampling", SAMPLERS)
@pytest.mark.parametrize("loss", get_args(Loss)[:5])
def test_samplers_are_unbiased(loss, sampling):
    factors, tensor = example(loss)
    counts = {"gradient_nonzeros": 9, "gradient_zeros": 20, "loss_nonzeros": 9, "loss_zeros": 20}
    rng, gcp = np.random.default_rng(2), {"sampling": sampling, **counts}
    settings, batch = batch_of(factors, tensor, rng, loss=loss, gcp=gcp)
    objective = objective_of(settings, batch)

    def exact(factors):
        return summed_loss(loss, tensor, full(factors))

    gradients = [objective.gradient(ALL_MODES)[:, :RANK].copy() for _ in range(600)]
    assert_unbiased(gradients, finite_differences(exact, factors))
    assert_unbiased([objective_of(settings, batch).value()[0] for _ in range(200)], exact(factors))


@pytest.mark.parametrize("sampling", SAMPLERS)
def test_sampled_rows_leave_the_gradient_of_every_row_unbiased(sampling, monkeypatch):
    # Five rows of mode 0 are touched, so that six of its nine are sampled.
    monkeypatch.setattr(active_rows, "_SAMPLED_ROWS", -4)
    factors, tensor = example("poisson")
    rng, gradients = np.random.default_rng(3), np.zeros((600, sum(SHAPE), RANK))
    for gradient in gradients:
        settings, batch = batch_of(factors, tensor, rng, loss="poisson", gcp={"sampling": sampling})
        rows = [
            s.rows + start for s, start in zip(batch.active.selections, (0, 9, 14), strict=True)
        ]
        assert len(rows[0]) < SHAPE[0]
        gradient[np.concatenate(rows)] = objective_of(settings, batch).gradient(ALL_MODES)[:, :RANK]
    truth = finite_differences(lambda f: summed_loss("poisson", tensor, full(f)), factors)
    assert_unbiased(gradients, truth)


@pytest.mark.parametrize("loss", ["poisson-log", "bernoulli-logit"])
def test_the_loss_history_is_unbiased_for_the_loss_of_what_the_model_expected(loss, monkeypatch):
    monkeypatch.setattr(
        f"{LossHistoryTerm.__module__}.peak_cells", lambda *_: np.empty((0, 3), np.uint32)
    )
    previous, tensor = example(loss)
    rng = np.random.default_rng(4)
    settings, batch = batch_of(previous, tensor, rng, loss=loss)
    past, memory = rng.random((3, RANK)), 7.0
    term = LossHistoryTerm(settings, batch, past, memory, np.inf)
    batch.active.values[:, :RANK] += 0.3
    term.moved(ALL_MODES)

    def exact(ids):
        expected, model = expected_values(loss, full([*previous[:2], past])), full([*ids, past])
        i, j, _ = np.nonzero(tensor)
        nearby = summed_loss(loss, expected[i, j], model[i, j]) / SHAPE[2]
        return memory / len(past) * (summed_loss(loss, expected, model) + nearby) / 2

    gradients = np.zeros((100, *batch.active.values.shape))
    for gradient in gradients:
        term.add_gradient(gradient, ALL_MODES)
    ids = [rows[:, :RANK].copy() for rows in batch.active.modes[:2]]
    assert_unbiased(gradients[:, :-2, :RANK], finite_differences(exact, ids))
    assert term.value() == pytest.approx(exact(ids), rel=0.02)


def test_the_peak_of_each_time_step_is_found_among_a_million_cells():
    rng = np.random.default_rng(7)
    users, items = rng.uniform(0.1, 1, (2, 1000, 2))
    users[[17, 400], [0, 1]] = items[[3, 999], [0, 1]] = 2
    assert peak_cells([users, items, np.eye(2)], rng).tolist() == [[17, 3, 0], [400, 999, 1]]


def test_adam_takes_the_published_steps():
    rng = np.random.default_rng(5)
    rows, moments, floors = rng.random((4, 3)), np.zeros((4, 2, 4)), np.full(4, 0.2)
    expected, mean, square = rows.copy(), 0, 0
    for t in range(1, 20):
        gradient = rng.normal(size=rows.shape)
        adam_step(rows, gradient, moments, np.full(4, 0.1), floors)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        step = 0.1 * mean / (1 - 0.9**t) / np.sqrt(square / (1 - 0.999**t))
        expected = np.maximum(expected - step, 0.2)
    np.testing.assert_allclose(rows, expected)


def test_the_reservoir_holds_every_past_step_equally_often():
    settings = parse_settings({"rank": 1, "solver": "online-gcp", "gcp": {"history_size": 3}})
    rng, held = np.random.default_rng(6), np.zeros((600, 10))
    for marks in held:
        reservoir = Reservoir(settings, State())
        for steps in np.split(np.arange(10), [2, 6, 7]):
            reservoir.offer(steps, steps, steps, steps[:, None], steps >= 0, rng)
        marks[reservoir.rows_before(10).astype(int)] = 1
    np.testing.assert_allclose(held.mean(axis=0), 0.3, atol=0.06)
