import numpy as np
import pytest

from tensortide.errors import BadMessage
from tensortide.sharding.fetching import join_sorted, sorted_part
from tensortide.sharding.placement import Placement
from tensortide.tensor.entries import gather_entries

OWNERS = {
    "by the first mode": lambda coords: coords[:, 0] % 3,
    "with one slice split": lambda coords: np.where(coords[:, 0] == 7, coords[:, 1], coords[:, 0]),
    "by another mode": lambda coords: coords[:, 1],
}


def dealt(owner, values):
    rng = np.random.default_rng(0)
    coords = rng.integers([50, 900, 1], size=(2000, 3))
    whole = gather_entries(coords, rng.choice(values, len(coords)), "largest", "float32")
    parts = [whole.select(owner(whole.coords()) % 3 == shard) for shard in range(3)]
    parts = [gather_entries(part.coords(), part.values, "sum", "float32") for part in parts]
    return whole, Placement(dict(enumerate(p.rows for p in parts))), list(map(sorted_part, parts))


@pytest.mark.parametrize("values", [[1, 2], [1, 300], [1, 0.5], [1, -1], [1, 70_000]])
@pytest.mark.parametrize("owner", OWNERS)
def test_the_entries_come_back_whole_and_in_order(owner, values):
    whole, placement, parts = dealt(OWNERS[owner], values)
    np.testing.assert_equal(tuple(join_sorted(placement, parts, whole.dtype)), tuple(whole))


def test_a_count_of_events_takes_three_bytes_and_a_wrong_part_is_refused():
    whole, placement, (part, *rest) = dealt(OWNERS["by the first mode"], [1, 2])
    assert part.values.nbytes + sum(c.nbytes for c in part.columns) == 3 * len(part.values)
    for wrong in {"counts": part.counts + 1}, {"columns": [c + 900 for c in part.columns[:1] * 2]}:
        with pytest.raises(BadMessage):
            join_sorted(placement, [part._replace(**wrong), *rest], whole.dtype)
