from types import SimpleNamespace

import numpy as np
import pytest

from tensortide.ranking.features import ITEM_FEATURES
from tensortide.ranking.rivals import likely_rivals, recent_rivals
from tensortide.state.table import Table


@pytest.mark.parametrize("items", [100, 1000, 5000])
def test_rivals_stand_for_all_items_and_hold_the_best(items):
    rng = np.random.default_rng(0)
    priors = -np.log(np.arange(items, dtype=np.float32) + 1)
    latest = Table.of(rng.choice(items, (2048, 1), p=np.exp(priors) / np.exp(priors).sum()))
    features = SimpleNamespace(
        weights=lambda _: np.ones(ITEM_FEATURES) / ITEM_FEATURES,
        of_items=lambda rows: np.tile(priors[rows], (ITEM_FEATURES, 1)),
    )
    totals = []
    for _ in range(50):
        rows, logs = likely_rivals(recent_rivals(items, latest, rng), features, rng)
        assert len(rows) <= 193 and (np.diff(rows) > 0).all()
        assert rows[:10].tolist() == list(range(10))
        totals.append(np.exp(priors[rows] + logs).sum())
    assert np.mean(totals) == pytest.approx(np.exp(priors).sum(), rel=0.02)
