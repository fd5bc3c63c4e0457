from contextlib import closing

import numpy as np

from tensortide.config.connections import RedisConfig
from tensortide.solvers.implicit.history import HistoryWriter, StampedBatch
from tensortide.state import State, Table
from tensortide.state.history import RUNS, read_entries
from tensortide.state.schema.ranking import side_keys
from tensortide.store.redis_store import RedisStore
from tensortide.store.remote_reader import GuardedConnection, RemoteReader
from tensortide.tensor.entries import gather_entries


def test_redis_gives_the_entries_that_the_state_has(redis_url):
    """Of rows with short runs, long ones and repeats, in a log whose row numbers wrap."""
    rng, keys = np.random.default_rng(0), side_keys(0, 1)
    state, rows = State(ids=[list("abcdefghijklmnopqrst"), []]), np.arange(20)
    keys.log.set(state, Table(4, np.int32, 2**32 - 9000))
    writer = HistoryWriter(state, keys[:3], 0, [1])
    with closing(RedisStore(RedisConfig(url=redis_url), "histories")) as store:
        store.claim()
        for step in range(30):
            users = (19 * rng.random(2000) ** 6).astype(int)
            items = rng.integers(np.where(users % 2, 20, 10**6))
            coords = np.column_stack([users, items, rng.integers(1 + step % 2, size=len(users))])
            entries = gather_entries(coords, rng.random(len(users)), "sum", "float32")
            writer.add(StampedBatch.of(entries, step - entries.rows[-1], step), len(rows))
            store.commit(state)
        reader = RemoteReader(GuardedConnection(store.connection), store.head())
        assert writer.slots.data[:, RUNS].max() > 5 and writer.log.size > 2**32
        for most in None, 1, 45, 3000:
            owners, expected = read_entries(writer.slots.data, writer.log, 5, most)
            found = reader.histories(0, 1, 5, state.ids[0], most).entries
            assert list(map(len, found)) == np.bincount(owners, minlength=len(rows)).tolist()
            np.testing.assert_array_equal(np.concatenate(found), expected)
