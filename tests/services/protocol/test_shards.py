import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support.workers import skewed_batch
from tensortide.tensor.entries import gather_entries
from tensortide_services.protocol.shards import build_shards


@given(st.integers(1, 6000), st.integers(1, 16), st.sampled_from(["gtp", "mtp"]), st.integers(0, 2))
def test_shards_hold_each_entry_once_and_name_only_rows_that_they_use(
    count, partitions, method, mode
):
    entries = gather_entries(*skewed_batch(np.random.default_rng(count), 1, count), "sum", "f8")
    found = []
    for index, shard in build_shards(entries, "d", mode, list(range(partitions)), method):
        indices = np.concatenate([shard.whole.indices, shard.pieces.indices])
        assert [len(np.unique(column)) for column in indices.T] == shard.sizes
        columns = [rows[column] for rows, column in zip(index.others, indices.T, strict=True)]
        counts = np.concatenate([shard.whole.counts, shard.pieces.counts])
        columns.insert(mode, np.repeat(np.concatenate([index.whole, index.pieces]), counts))
        found += zip(
            *columns, np.concatenate([shard.whole.values, shard.pieces.values]), strict=True
        )
    assert sorted(found) == list(zip(*entries.cells.T, entries.values, strict=True))
