"""Low ranks take our own loops and high ones BLAS and LAPACK, with the same results."""

import numpy as np
import pytest

from tensortide.kernels.dense import HIGH_RANK, gram
from tensortide.kernels.least_squares import (
    ALL,
    CROSS,
    NEW_INVERSE,
    OLD,
    OLD_INVERSE,
    TRANSFORM,
    plan_update,
    solve_rows,
)
from tensortide.kernels.rows import padded

pytestmark = pytest.mark.parametrize("rank", [13, HIGH_RANK + 5])


def plan_for(matrix, rank):
    """The plan of a second mode, given the Gram of the first."""
    return plan_update(np.tile(matrix, (2, 4, 1, 1)), 1, rank, 0.8, 0.0, True, True)[
        :, :rank, :rank
    ]


def test_the_inverse_leaves_out_an_idle_column(rank):
    rows = np.random.default_rng(0).standard_normal((400, rank))
    rows[:, 3] = 0
    plan = plan_for(gram(padded(rows, "float32"), rank), rank)
    inverse = np.linalg.pinv(rows.T @ rows)
    np.testing.assert_allclose(plan[NEW_INVERSE], inverse, atol=1e-8)
    np.testing.assert_allclose(plan[OLD_INVERSE], inverse / 0.8, atol=1e-8)
    np.testing.assert_allclose(plan[TRANSFORM], np.eye(rank), atol=1e-8)


@pytest.mark.parametrize("rounding", [0, 1.001e-6])
def test_a_singular_gram_gets_a_ridge(rank, rounding):
    rows = np.random.default_rng(0).standard_normal((rank - 1, rank))
    matrix = gram(padded(rows, "float32"), rank)
    matrix -= rounding * np.diag(matrix.diagonal())
    inverse, matrix = plan_for(matrix, rank)[NEW_INVERSE], matrix[:rank, :rank]
    assert np.abs(inverse).max() < 1e10
    np.testing.assert_allclose(matrix @ inverse @ matrix, matrix, atol=1e-3 * matrix.max())


def test_rows_and_their_grams(rank):
    rng, old = np.random.default_rng(0), 270
    sums, prior = (padded(rng.random((count, rank)), "float64") for count in (300, old))
    plan = np.zeros((4, sums.shape[1], sums.shape[1]))
    plan[:3, :rank, :rank] = rng.random((3, rank, rank))
    own, prior = np.zeros(sums.shape, np.float32), prior.astype(np.float32)
    summary = solve_rows(plan, rank, np.arange(300), sums, own, prior)
    known, new = own[:old].astype(float), own[old:].astype(float)
    np.testing.assert_allclose(
        known, prior @ plan[TRANSFORM] + sums[:old] @ plan[OLD_INVERSE], 1e-6
    )
    np.testing.assert_allclose(new, sums[old:] @ plan[NEW_INVERSE], 1e-6)
    np.testing.assert_allclose(
        summary[[ALL, OLD, CROSS]], [new.T @ new, known.T @ known, prior.T @ known]
    )
