import numpy as np
import pytest

from tensortide.query.shortlist import Shortlist


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("k", [1, 10, 40])
def test_it_is_short_and_holds_the_best_rows(signed, k):
    rng, count = np.random.default_rng(0), 200_017
    draw = rng.normal if signed else rng.uniform
    columns = (draw(size=(4, count)) * rng.pareto(1, count)).astype(np.float32)
    columns[:, -1] = 1e6
    shortlist = Shortlist(columns)
    for _ in range(5):
        query = draw(size=4).astype(np.float32)
        order = np.argsort(-(query @ columns))
        denied = order[1:6:2]
        rows = shortlist.rows(query, k, denied)
        assert len(rows) < count / 30
        assert (np.diff(rows) > 0).all()
        assert set(order[~np.isin(order, denied)][:k]) <= set(rows)
        assert set(denied).isdisjoint(rows)


@pytest.mark.parametrize("count", [3, 100_000])
def test_it_gives_up_where_no_rows_stand_out(count):
    columns = np.ones((4, count), np.float32)
    assert Shortlist(columns).rows(np.ones(4, np.float32), 10, np.arange(0)) is None
