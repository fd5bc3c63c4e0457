import numpy as np
import pytest

from tensortide.ranking.selection import ItemsByPrior, Scored, best_of

ITEMS = 9000


@pytest.mark.parametrize("k", [1, 10, 700, 2 * ITEMS])
@pytest.mark.parametrize(("users", "spread"), [(1, 3), (40, 3), (40, 0)])
def test_skipping_items_loses_none_of_the_best(k, users, spread):
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((ITEMS, 4), np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    priors = spread * rng.standard_normal(ITEMS, np.float32)
    tastes = rng.standard_normal((users, 4), np.float32) * rng.choice([0, 1, 5], (users, 1))
    scores = tastes @ directions.T + priors
    held, denied = np.flatnonzero(rng.random(ITEMS) < 0.9), np.argsort(-priors)[::7]
    is_skipped = rng.random(scores.shape) < rng.choice([0.01, 0.999], (users, 1))
    skipped = Scored(*is_skipped.nonzero(), scores[is_skipped])

    found = best_of(ItemsByPrior(held, priors, directions).best(tastes, k, skipped, denied), k)
    for user in range(users):
        listed = np.setdiff1d(held, np.append(denied, is_skipped[user].nonzero()))
        rows = found.rows[found.queries == user]
        assert np.isin(rows, listed).all() and len(set(rows)) == len(rows)
        np.testing.assert_allclose(
            scores[user, rows], -np.sort(-scores[user, listed])[:k], atol=1e-4
        )
