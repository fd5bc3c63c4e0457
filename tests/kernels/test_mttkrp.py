import subprocess
import sys

import numpy as np
import pytest

from tensortide import StreamingCP
from tensortide.backends import cpu
from tensortide.kernels.mttkrp import mttkrp
from tensortide.kernels.rows import lanes_of, padded
from tensortide.tensor.entries import gather_entries, group_by_slice


def fast_mttkrp(entries, factors, mode):
    others = tuple(padded(f, entries.values.dtype) for n, f in enumerate(factors) if n != mode)
    sums = np.empty((len(factors[mode]), others[0].shape[1]))
    mttkrp(*group_by_slice(entries, mode)[1:], others, lanes_of(sums), sums)
    return sums[:, : factors[0].shape[1]]


@pytest.mark.parametrize(
    ("order", "rank", "dtype"),
    [(2, 1, "float32"), (3, 50, "float32"), (4, 7, "float64"), (7, 130, "float64")],
)
def test_matches_numpy_in_every_mode(order, rank, dtype):
    rng = np.random.default_rng(0)
    entries = gather_entries(rng.integers(30, size=(3000, order)), rng.random(3000), "sum", dtype)
    factors = [rng.random((len(rows), rank)) for rows in entries.rows]
    for mode in range(order):
        others = [f[entries.cells[:, n]] for n, f in enumerate(factors) if n != mode]
        expected = np.zeros_like(factors[mode])
        np.add.at(expected, entries.cells[:, mode], entries.values[:, None] * np.prod(others, 0))
        tolerance = 1e-5 if dtype == "float32" else 1e-12
        np.testing.assert_allclose(fast_mttkrp(entries, factors, mode), expected, rtol=tolerance)


def test_a_very_long_slice_stays_accurate_in_float32():
    count = 2_000_000
    coords = np.column_stack([np.arange(count), np.zeros(count, int)])
    entries = gather_entries(coords, np.full(count, 0.1), "sum", "float32")
    sums = fast_mttkrp(entries, [np.ones((count, 1)), np.ones((1, 1))], 1)
    assert sums[0, 0] == pytest.approx(0.1 * count, rel=1e-5)


def test_threads_give_the_model_of_one_pass(monkeypatch):
    rng = np.random.default_rng(0)
    coords, values = (rng.pareto(1, (40_000, 3)) * [9, 30, 1]).astype(int) % 500, rng.random(40_000)
    whole = StreamingCP(5, solver="dtd").partial_fit(coords, values)
    monkeypatch.setattr(cpu, "_ENTRIES_PER_JOB", 1000)
    shared = StreamingCP(5, solver="dtd").partial_fit(coords, values)
    np.testing.assert_allclose(shared.predict(coords), whole.predict(coords), 1e-5, 1e-4)


def test_a_second_start_compiles_nothing():
    script = """
from numba.core import event
from tensortide import StreamingCP
with event.install_recorder("numba:run_pass") as passes:
    model = StreamingCP(4, solver="dtd").partial_fit([[0, 1, 0], [1, 0, 0]], [1.0, 2.0])
    model.partial_fit([[2, 1, 1]], [1.0])
print(len(passes.buffer))
"""
    for _ in range(2):
        output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == "0"
