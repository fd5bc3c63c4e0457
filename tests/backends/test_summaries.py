"""Summaries against numpy, on entries in this process and on shards."""

import numpy as np
import pytest

from support.shards import on_shards
from tensortide.backends import summaries
from tensortide.tensor.entries import gather_entries

_rng = np.random.default_rng(0)
COORDS = 3 * (_rng.random((6000, 3)) ** 3 * (500, 40, 4)).astype(int)
ENTRIES = gather_entries(COORDS, _rng.integers(-5, 6, len(COORDS)), "latest", "float32")


@pytest.fixture(params=[0, 1, 5])
def batch(request):
    return on_shards(ENTRIES, request.param) if request.param else ENTRIES


def test_sums(batch):
    weights = np.array([0.5, 1, 0.25, 1])
    values = ENTRIES.values * weights[ENTRIES.cells[:, -1]]
    weighted = summaries.weighted_by_step(batch, weights)
    np.testing.assert_equal(summaries.slice_counts(batch), list(map(np.bincount, ENTRIES.cells.T)))
    totals = [np.bincount(slices, values) for slices in ENTRIES.cells.T]
    np.testing.assert_equal(summaries.slice_totals(weighted), totals)
    assert summaries.squared_norm(weighted) == values @ values
    assert (weighted.astype(np.float64).fetch().values == values).all()


def test_pair_totals(batch):
    expected = gather_entries(ENTRIES.coords()[:, [2, 1]], ENTRIES.values, "sum", float)
    np.testing.assert_equal(tuple(summaries.pair_totals(batch, 2, 1)), tuple(expected))


def test_a_sample_is_the_same_wherever_the_entries_are(batch):
    drawn = summaries.sample(batch, 200, 1)
    np.testing.assert_equal(tuple(drawn), tuple(summaries.sample(ENTRIES, 200, 1)))
    assert 150 < drawn.nnz < 250
    assert drawn.cells.tolist() != summaries.sample(batch, 200, 2).cells.tolist()
    np.testing.assert_equal(tuple(summaries.sample(batch, 10**4, 1)), tuple(ENTRIES))
    largest = summaries.sample(batch, 0, 1, with_largest=True)
    assert largest.cells.tolist() == [ENTRIES.cells[np.abs(ENTRIES.values).argmax()].tolist()]


def test_a_sample_is_the_same_in_pieces(monkeypatch):
    whole = summaries.sample(ENTRIES, 200, key=1)
    monkeypatch.setattr(summaries, "PIECE", 256)
    np.testing.assert_array_equal(summaries.sample(ENTRIES, 200, key=1).cells, whole.cells)
