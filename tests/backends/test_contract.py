"""What every backend must compute: each pass, as its plain numpy reference does."""

import numpy as np
import pytest

from support.reference_passes import REFERENCES, reference_sums, reference_update
from tensortide.backends.passes import (
    PASSES,
    EStep,
    ImplicitUpdate,
    LeastSquaresUpdate,
    PosteriorUpdate,
    SampledEntries,
)
from tensortide.kernels.losses import BERNOULLI_LOGIT, GAMMA, GAUSSIAN, POISSON
from tensortide.kernels.rows import padded
from tensortide.tensor.entries import gather_entries

RANK = 5
# The reference leaves out the ε that keeps the losses finite.
TOLERANCE = {"float32": 1e-4, "float64": 1e-7}


class Case:
    """A batch whose time slice is longer than a run, in a workspace with random rows."""

    def __init__(self, backend, order, dtype, old_share=1.0, binary=False):
        self.rng = rng = np.random.default_rng(order)
        coords = rng.integers([*[300 if order == 2 else 24] * (order - 1), 1], size=(300, order))
        coords[:, 0] = np.arange(300) % (coords[:, 0].max() + 1 if order > 2 else 300)
        values = rng.integers(2, size=300) if binary else rng.integers(1, 5, 300)
        self.entries = gather_entries(coords, values, "largest", dtype)
        self.tolerance = TOLERANCE[dtype]
        self.rows, self.priors = (
            [padded(rng.random((len(rows), RANK)), dtype) for rows in self.entries.rows]
            for _ in range(2)
        )
        self.priors = [prior[: int(old_share * len(prior))] for prior in self.priors]
        self.width = self.rows[0].shape[1]
        self.workspace = backend.open(self.entries)
        self.set_rows()

    def set_rows(self):
        for mode, rows in enumerate(self.rows):
            self.workspace.set_rows(mode, rows.copy(), self.priors[mode])

    def check_sums(self, mode, step):
        self.close(
            self.workspace.sums(mode, step), reference_sums(step, self.entries, mode, self.rows)
        )

    def check_update(self, mode, step):
        rows, summary = reference_update(step, self.entries, mode, self.rows, self.priors[mode])
        self.rows[mode][:] = rows
        self.close(self.workspace.update(mode, step), summary)

    def check_rows(self):
        for mode, rows in enumerate(self.rows):
            self.close(self.workspace.rows(mode), rows)

    def close(self, found, expected):
        scale = np.abs(expected).max()
        np.testing.assert_allclose(found, expected, self.tolerance, self.tolerance * scale / 100)


SHAPES = [(3, "float32"), (2, "float64"), (4, "float64")]


def test_every_pass_has_a_reference():
    assert set(REFERENCES) == set(PASSES.values())


@pytest.mark.parametrize(("order", "dtype"), SHAPES)
def test_least_squares(backend, order, dtype):
    case = Case(backend, order, dtype, old_share=0.6)
    plan = np.zeros((4, case.width, case.width))
    plan[:, :RANK, :RANK] = case.rng.random((4, RANK, RANK)) / 10
    step = LeastSquaresUpdate(plan, RANK)
    case.check_sums(0, step)
    for mode in (order - 1, 0):
        case.check_update(mode, step)
    case.check_rows()


@pytest.mark.parametrize(("order", "dtype"), SHAPES)
def test_implicit(backend, order, dtype):
    case = Case(backend, order, dtype)
    step = ImplicitUpdate(
        np.eye(case.width) + np.pad(np.ones((RANK, RANK)), (0, case.width - RANK))
    )
    case.check_sums(0, step)
    for mode in (order - 1, 0):
        case.check_update(mode, step)
    case.check_rows()


@pytest.mark.parametrize(("order", "dtype"), SHAPES)
def test_e_step(backend, order, dtype):
    case = Case(backend, order, dtype)
    plan = 0.5 + case.rng.random((4, case.width))
    case.check_sums(0, EStep(plan, 0.0, False))
    case.check_update(order - 1, EStep(plan, 0.0, True))
    case.check_update(0, EStep(plan, 0.8, False))
    case.check_rows()


@pytest.mark.parametrize("gradient", [True, False])
@pytest.mark.parametrize(
    ("loss", "less_zero", "share"),
    [(POISSON, True, 0.1), (BERNOULLI_LOGIT, False, 0.2), (GAMMA, False, 0.05)],
)
def test_sampled_entries(backend, gradient, loss, less_zero, share):
    case = Case(backend, 3, "float32")
    for mode in (0, 2):
        case.check_sums(mode, SampledEntries(gradient, loss, less_zero, share, 7))


@pytest.mark.parametrize(("order", "loss"), [(3, GAUSSIAN), (3, POISSON), (4, BERNOULLI_LOGIT)])
def test_posteriors(backend, order, loss):
    case = Case(backend, order, "float64", binary=loss == BERNOULLI_LOGIT)
    rng = case.rng
    for mode, means in enumerate(case.rows):
        variances = padded(rng.random((len(means), RANK)) / 10, "float64")
        weights = padded(0.5 + rng.random((len(means), 1)), "float64")
        case.rows[mode] = np.hstack([means, variances, weights])
        case.priors[mode] = rng.random((len(means), 3 * RANK))
    case.set_rows()
    mean, shrinkage = rng.random((2, RANK))
    correlation = np.corrcoef(rng.random((RANK, 20)))
    step = PosteriorUpdate(mean, shrinkage, correlation, 0.7, RANK - 1, loss, 0.2)
    case.check_sums(0, step)
    for mode in (order - 1, 0):
        case.check_update(mode, step)
    case.check_rows()


@pytest.mark.parametrize("backend", ["cpu", "threads", "cuda"], indirect=True)
def test_slices_without_entries_sum_to_zero(backend):
    case = Case(backend, 3, "float32")
    case.entries = case.entries.select(case.entries.cells[:, 1] % 3 == 1)
    case.workspace = backend.open(case.entries)
    case.set_rows()
    sums = case.workspace.sums(1, EStep(np.ones((4, case.width)), 0.0, False))
    assert sums.any(axis=1).tolist() == [n % 3 == 1 for n in range(len(sums))]


def test_new_rows_replace_updated_ones(backend):
    case = Case(backend, 3, "float32")
    step = EStep(np.ones((4, case.width)), 0.0, False)
    case.workspace.update(0, step)
    case.workspace.set_rows(0, case.rows[0].copy())
    case.check_update(1, step)
    case.check_rows()
