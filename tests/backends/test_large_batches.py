"""Tiles and joint modes give what one plain pass does."""

import numpy as np
import pytest

from tensortide.backends import cpu, dimension_tree, layouts
from tensortide.backends.dimension_tree import _joints
from tensortide.backends.passes import EStep, LeastSquaresUpdate
from tensortide.kernels.rows import padded
from tensortide.tensor.entries import gather_entries

RANK = 5


def opened(shape):
    """Skewed entries, without any in slice 1 of the second mode."""
    rng = np.random.default_rng(0)
    coords = (rng.random((30_000, len(shape))) ** 2 * shape).astype(int)
    entries = gather_entries(coords, rng.random(len(coords)), "sum", "float32")
    workspace = cpu.CpuWorkspace(entries.select(entries.cells[:, 1] != 1))
    for mode, touched in enumerate(entries.rows):
        rows, prior = (padded(rng.random((len(touched), RANK)), "float32") for _ in range(2))
        workspace.set_rows(mode, rows, prior[: len(prior) // 2])
    return workspace


def results(shape, step):
    workspace, found = opened(shape), []
    for mode in 2 * [len(shape) - 1, *range(len(shape) - 1)]:
        found += workspace.update(mode, step), workspace.rows(mode).copy()
        workspace.set_rows(mode, workspace.rows(mode) / workspace.rows(mode).max())
        # From a sum that was kept, and from one that has to be made again.
        found += (workspace.sums(n, step) for n in (mode, 0, len(shape) - 1))
    return found


def least_squares():
    plan = np.zeros((4, 8, 8))
    plan[:, :RANK, :RANK] = np.random.default_rng(0).random((4, RANK, RANK)) / 10
    return LeastSquaresUpdate(plan, RANK)


@pytest.mark.parametrize(
    ("shape", "step"),
    [
        ((3000, 400, 9), least_squares()),
        ((3000, 400, 9, 7), least_squares()),
        ((5, 4, 3, 900), least_squares()),
        ((900, 6, 5, 300), least_squares()),
        ((40, 30, 3000, 200), least_squares()),
        ((3000, 400, 9), EStep(np.ones((4, 8)), 0.0, False)),
    ],
)
def test_every_mode_gets_the_result_of_one_pass(monkeypatch, shape, step):
    expected = results(shape, step)
    monkeypatch.setattr(cpu, "_ENTRIES_PER_JOB", 1000)
    monkeypatch.setattr(layouts, "_SLICES_PER_FINISH", 64)
    monkeypatch.setattr(dimension_tree, "_ROWS_IN_CACHE", 100)
    for found, wanted in zip(results(shape, step), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6 * np.abs(wanted).max())


@pytest.mark.parametrize("step", [least_squares(), EStep(np.ones((4, 8)), 0.0, True)])
def test_the_number_of_threads_changes_no_sum(monkeypatch, step):
    monkeypatch.setattr(cpu, "_ENTRIES_PER_JOB", 1000)
    runs = []
    for threads in 1, 7:
        monkeypatch.setattr(layouts, "thread_count", lambda threads=threads: threads)
        runs.append(results((3000, 400, 9, 7), step))
    np.testing.assert_equal(*runs)


def test_only_small_neighbours_are_joined():
    assert _joints([900, 6, 5, 300, 4], 100) == [range(1), range(1, 3), range(3, 4), range(4, 5)]
    assert _joints([5, 4, 3, 900], 100) == [range(3), range(3, 4)]
    assert len(_joints([2, 2, 2], 100)) == 2
