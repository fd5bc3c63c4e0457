import numpy as np
import pytest

from tensortide.core.selection import largest


@pytest.mark.parametrize("count", [0, 5, 100_000])
@pytest.mark.parametrize("levels", [1, 3, 10**9])
@pytest.mark.parametrize("excluded", [0, 0.5, 0.9999])
def test_it_agrees_with_a_full_sort(count, levels, excluded):
    rng = np.random.default_rng(0)
    scores = np.where(rng.random(count) < excluded, -np.inf, rng.integers(levels, size=count))
    order = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
    for k in (1, 10, 20_000):
        np.testing.assert_array_equal(largest(scores, k), order[:k])
