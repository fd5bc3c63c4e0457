import numpy as np
import pytest

from tensortide.kernels.rows import padded
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State, Table

RANK = 5
STEPS = {
    "near the identity": lambda rng: np.eye(RANK) + 0.03 * rng.normal(size=(RANK, RANK)),
    "rotation": lambda rng: np.linalg.qr(rng.normal(size=(RANK, RANK)))[0],
    "singular": lambda rng: np.diag(rng.random(RANK) > 0.1).astype(float),
    "fast decay": lambda rng: np.diag(rng.uniform(0.01, 1, RANK)),
}


@pytest.mark.parametrize("kind", STEPS)
def test_equals_a_dense_factor_and_writes_few_rows(kind):
    rng = np.random.default_rng(0)
    factor, dense, written = LazyFactor(State(), 0, RANK, "float32"), np.zeros((0, RANK)), 0
    for window in range(300):
        size = 5000 + 10 * window
        rows = np.arange(size) if window == 0 else np.unique(rng.integers(size, size=20))
        values, step = rng.normal(size=(len(rows), RANK)), STEPS[kind](rng)
        scales = rng.uniform(0.95, 1.05, RANK)
        dense = np.vstack([dense @ step, np.zeros((size - len(dense), RANK))])
        dense[rows] = values
        dense *= scales

        factor.advance(size, step, rows, padded(values, "float32"), scales)

        changes = factor.table.take_changes()
        written += len(changes) if window else 0
        if window % 23 == 0:
            np.testing.assert_allclose(factor.dense(), dense, atol=2e-5)
            np.testing.assert_allclose(factor.read(np.arange(size))[:, :RANK], dense, atol=2e-5)
    assert written < 3 * 300 * 20
    members = factor.state.arrays["factor/0/members"]
    assert members.sum() == np.count_nonzero(factor.table.data[:, -1])


def test_a_growing_table_is_seldom_copied():
    table, copies = Table(2, "int64"), 0
    for row in range(5000):
        before = table.data
        table.grow(row + 1)
        table.write(np.array([row]), row)
        copies += not np.shares_memory(before, table.data)
    assert copies < 16
    assert table.data[:, 0].tolist() == list(range(5000))


def test_a_table_cut_at_the_front_levels_off():
    table = Table(1, "int64")
    table.take_changes()
    for row in range(5000):
        table.grow(row + 1)
        table.write(np.array([row]), row)
        table.drop_before(row - 9)
    assert len(table.data.base) <= 22
    assert table.take_changes().tolist() == table.data[:, 0].tolist() == list(range(4990, 5000))
