import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortide.tensor import entries as module
from tensortide.tensor import large_sort
from tensortide.tensor.entries import gather_entries, group_by_slice

RULES = {"sum": sum, "latest": lambda values: values[-1], "largest": max}
indices = st.integers(0, 3) | st.integers(0, 10**8)
events = st.lists(st.tuples(st.tuples(indices, indices, indices), st.integers(-5, 5)), min_size=1)


@given(events, st.sampled_from(list(RULES)))
def test_cells_come_out_sorted_and_merged(events, merge):
    coords, values = map(np.array, zip(*events, strict=True))
    entries = gather_entries(coords, values, merge, "float32")
    cells = sorted({cell for cell, _ in events})
    assert entries.coords().tolist() == [list(cell) for cell in cells]
    assert entries.values.tolist() == [
        RULES[merge]([value for other, value in events if other == cell]) for cell in cells
    ]
    assert coords.tolist() == [list(cell) for cell, _ in events]


@pytest.mark.parametrize("merge", RULES)
def test_threads_sort_as_one_pass_does(monkeypatch, merge):
    rng = np.random.default_rng(0)
    coords = rng.integers(5, 45, (50_000, 3))
    coords[[1_500, 48_500], 1] = 2, 90
    arguments = coords, rng.random(50_000), merge, "float32"
    alone = gather_entries(*arguments)
    block = group_by_slice(alone, 1)
    monkeypatch.setattr(module, "_WORTH_A_THREAD", 1000)
    monkeypatch.setattr(module, "PIECE", 1000)
    monkeypatch.setattr(module, "thread_count", lambda: 3)
    shared = gather_entries(*arguments)
    np.testing.assert_equal(tuple(shared), tuple(alone))
    np.testing.assert_equal(tuple(group_by_slice(shared, 1)), tuple(block))


@pytest.mark.parametrize("merge", RULES)
@pytest.mark.parametrize("shape", [(40, 40, 40), (1, 9000, 1), (3, 20_000, 20_000), (1, 1, 1)])
def test_a_radix_sort_gives_what_counting_sorts_do(monkeypatch, shape, merge):
    rng = np.random.default_rng(0)
    coords = (rng.random((30_000, 3)) ** 3 * shape).astype(int)
    arguments = coords, rng.random(len(coords)), merge, "float32"
    counted = gather_entries(*arguments)
    monkeypatch.setattr(module, "_WORTH_A_RADIX_SORT", 1000)
    monkeypatch.setattr(large_sort, "_ENTRIES_PER_BUCKET", 500)
    np.testing.assert_equal(tuple(gather_entries(*arguments)), tuple(counted))


def test_cells_too_long_for_a_key_take_counting_sorts():
    assert large_sort.fits_a_key([2**21, 2**21, 2**21])
    assert not large_sort.fits_a_key([2**21, 2**21, 2**21 + 1])
