"""Ids that are erased and rows that are reused, from the indexer through Redis to a reader."""

import numpy as np
import polars as pl
import pytest

from tensortide.config.connections import RedisConfig
from tensortide.ingest.events.ids import IdRows, encode_ids
from tensortide.state import State, id_rows
from tensortide.state.id_rows import IdIndex, add_ids, vacate
from tensortide.store.mirror import Mirror
from tensortide.store.redis_store import RedisStore


@pytest.mark.parametrize("remembered", [0, 2**16])
def test_all_agree_on_every_ids_row(redis_url, name, monkeypatch, remembered):
    monkeypatch.setattr(id_rows, "_FEWEST_REMEMBERED", remembered)
    rng, state = np.random.default_rng(0), State(ids=[[]])
    store = RedisStore(RedisConfig(redis_url), name)
    store.claim()
    given, mirror, index = IdRows(state, 0), Mirror(store.connection), IdIndex(0)
    for step in range(60):
        ids = encode_ids(pl.Series(rng.integers(5000, size=rng.choice([1, 30, 3000]))))
        lookup = given.look_up(ids)
        rows = given.add(ids, lookup)
        add_ids(state, 0, lookup.new)
        assert [state.ids[0][row] for row in rows] == ids.tolist()
        held = np.flatnonzero(list(map(bool, state.ids[0])))
        vacate(state, 0, held[rng.random(len(held)) < rng.choice([0, 0.1, 1])])
        if rng.random() < 0.5:
            store.commit(state)
            expected = {id: row for row, id in enumerate(state.ids[0]) if id}
            stored = store.connection.redis.hgetall(f"{{{name}}}:index:0")
            assert {id.decode(): int(row) for id, row in stored.items()} == expected
            if step % 3 == 0:
                mirror.refresh()
                index.catch_up(mirror.state)
                assert (mirror.state.ids, index.rows) == (state.ids, expected)
    assert len(state.ids[0]) < 5000
