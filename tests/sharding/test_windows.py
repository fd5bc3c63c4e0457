"""Events that reach shards as packets give the window and the model that `fit` gives."""

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from support.events import VALUED, configure, decode
from support.shards import RecordingTransport, forward, index_on_shards
from support.solver_cases import distance
from tensortide.backends.cpu import CpuBackend
from tensortide.errors import InputError, ShardLost
from tensortide.ingest.events.batch import Events, concatenate
from tensortide.ingest.events.ids import encode_ids
from tensortide.ingest.events.indexer import Indexer
from tensortide.sharding import blocks, shard, shard_passes
from tensortide.sharding.batch import ShardedBatch
from tensortide.sharding.coordinator import index_shards
from tensortide.sharding.packets import pack
from tensortide.sharding.routing import bucket_load, plan_routing
from tensortide.sharding.shard import Shard
from tensortide.sharding.transport import LocalTransport
from tensortide.solvers import replay_buffer
from tensortide.stream import Stream

DAY = 86_400
CONFIGS = {
    "poisson": configure({"rank": 3}),
    "dtd": configure(
        {"rank": 3, "solver": "dtd", "loss": "gaussian", "dtype": "float64"}, **VALUED
    ),
    "ratings": configure({"rank": 2}, value="v", missing="unknown"),
}


def day_of_events(config, day, count=1500):
    """One user has a fifth of the events. Cells repeat, ids keep coming, and some are late."""
    rng = np.random.default_rng(day)
    users = np.where(rng.random(count) < 0.2, 0, rng.integers(60 + 20 * day, size=count))
    items = 3 * rng.integers(8 + day, size=count) + users % 3
    times = DAY * (20_000 + day - (day > 1) * (rng.random(count) < 0.1) + rng.random(count))
    values = 1 + users % 3 + rng.random(count)
    rows = zip(users.tolist(), items.tolist(), times.tolist(), values.tolist(), strict=True)
    return decode(config, [(f"ü{u}", i, int(t), v) for u, i, t, v in rows])


@pytest.mark.parametrize(("shards", "method"), [(1, "mtp"), (2, "gtp"), (7, "mtp")])
@pytest.mark.parametrize("name", CONFIGS)
def test_the_model_is_that_of_one_process(name, shards, method):
    config, load = CONFIGS[name], None
    local, sharded, local_rows, sharded_rows = (
        kind(config) for kind in (Stream, Stream, Indexer, Indexer)
    )
    for day in range(4):
        events = day_of_events(config, day)
        expected = local_rows.index(events)
        routing = plan_routing(shards, method, load)
        window, load = index_on_shards(sharded_rows, events, routing, config)
        assert window[1:5] == expected[1:5]
        assert window.entries.nnz == expected.entries.nnz
        np.testing.assert_equal(tuple(window.entries.fetch()), tuple(expected.entries))
        np.testing.assert_equal(tuple(load), tuple(bucket_load(events)))
        cells = expected.entries.coords()[::97]
        sources = window.sources_of(cells)
        assert sources.tolist() == expected.sources_of(cells).tolist()
        local.apply(expected)
        users = [local.state.ids[0][row] for row in cells[:, 0]]
        assert events[sources].ids[0].tolist() == users
        sharded.apply(window)
    assert sharded.state.ids == local.state.ids
    assert sharded.counts == local.counts
    assert max(map(distance, sharded.model.factors, local.model.factors)) < 1e-4


def test_the_leading_rows_travel_once_each_way():
    config, users, sweeps = configure({"solver": "dtd", "loss": "gaussian", "tol": 0}), 4000, 10
    stream, indexer = Stream(config), Indexer(config)
    for day in range(2):
        events = decode(config, [(n % users, n % 7, day * DAY) for n in range(2 * users)])
        transport = RecordingTransport(forward(events, plan_routing(4, "mtp"), config))
        window, _ = index_shards(indexer, transport, 4)
        indexing = len(transport.sent)
        stream.model.fit_entries(window.entries)
    assert len(transport.sent) > 3 * sweeps
    rows = users * 16 * 4
    for sizes in transport.sent[indexing:], transport.received[indexing:]:
        *others, largest = sorted(sizes)
        assert rows < largest < 1.3 * rows
        assert max(others) < 0.3 * rows


def test_the_ranking_is_that_of_one_process(monkeypatch):
    monkeypatch.setattr(blocks, "_LEAST_WORK", 0)
    config, routing, answers = CONFIGS["poisson"], plan_routing(3, "mtp"), []
    monkeypatch.setattr(
        shard, "answer_block", lambda *args: answers.append(1) or shard_passes.answer_block(*args)
    )
    local, sharded, indexer = Stream(config), Stream(config), Indexer(config)
    for day in range(2):
        local.learn(events := day_of_events(config, day))
        sharded.apply(index_on_shards(indexer, events, routing, config)[0])
    assert answers
    names = [name for name in local.state.tables if name.startswith(("ranking", "history"))]
    assert any("vectors" in name for name in names)
    for name in names:
        np.testing.assert_array_equal(
            sharded.state.tables[name].data, local.state.tables[name].data
        )


@pytest.mark.parametrize("model", [{"loss": "poisson"}, {"loss": "gaussian", "solver": "dtd"}])
def test_a_large_window_is_scored_and_learnt_without_its_entries(model, monkeypatch):
    """All that is stored agrees, and so do the scores and what forecasts keep."""
    monkeypatch.setattr(replay_buffer, "MAX_ENTRIES", 100)
    monkeypatch.delattr(ShardedBatch, "fetch")
    config, routing = (
        configure({"rank": 2, "dtype": "float64", **model}, seen=[]),
        plan_routing(3, "mtp"),
    )
    local, sharded = Stream(config), Stream(config)
    local_rows, indexer = Indexer(config), Indexer(config)
    for day in range(5):
        rng = np.random.default_rng(day)
        users = (rng.random(15_000) ** 2 * (2000 + day)).astype(int)
        items = 2 * rng.integers(50, size=len(users)) + users % 2
        starts = np.full(len(users), day * DAY * 10**6)
        ids = encode_ids(pl.Series(users)), encode_ids(pl.Series(items))
        events = Events(ids, starts, starts, np.ones(len(users)), np.arange(len(users)))
        local.apply(local_rows.index(events))
        sharded.apply(index_on_shards(indexer, events, routing, config)[0])
    found, expected = (
        state.arrays | {name: table.data for name, table in state.tables.items()}
        for state in (sharded.state, local.state)
    )
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        scale = np.abs(array[np.isfinite(array)]).max(initial=0)
        np.testing.assert_allclose(found[name], array, 1e-5, 1e-7 * scale, err_msg=name)


def test_shards_without_events_take_no_part():
    config = CONFIGS["poisson"]
    events, routing = decode(config, [("a", "b", 0)]), plan_routing(5, "mtp")
    window, _ = index_on_shards(Indexer(config), events, routing, config)
    assert Stream(config).apply(window).losses
    with pytest.raises(InputError, match="no events"):
        index_shards(Indexer(config), LocalTransport([Shard([], CpuBackend())]), 1)


def test_one_window_sent_by_two_routings_is_refused():
    config, indexer = CONFIGS["poisson"], Indexer(CONFIGS["poisson"])
    events = day_of_events(config, 0)
    first, second = (pack(events, plan_routing(2, method), config) for method in ("gtp", "mtp"))
    shards = [Shard([first[0]], CpuBackend()), Shard([second[1]], CpuBackend())]
    with pytest.raises(ShardLost, match="different routings"):
        index_shards(indexer, LocalTransport(shards), 2)
    assert indexer.index(events).new_starts


def test_rounds_may_be_repeated_but_not_missed():
    class Repeating(LocalTransport):
        def ask(self, shared, own):
            super().ask(shared, own)
            return super().ask(shared, own)

    config, routing = CONFIGS["poisson"], plan_routing(3, "mtp")
    events, expected = day_of_events(config, 0), Stream(config)
    expected.apply(index_on_shards(Indexer(config), events, routing, config)[0])
    shards, stream = forward(events, routing, config), Stream(config)
    window, _ = index_shards(Indexer(config), Repeating(shards), 3)
    shards[1] = forward(events, routing, config)[1]
    with pytest.raises(ShardLost):
        stream.apply(window)
    stream.apply(index_shards(Indexer(config), Repeating(shards), 3)[0])
    np.testing.assert_equal(stream.model.factors, expected.model.factors)


@pytest.mark.parametrize("name", ["dtd", "ratings"])
def test_an_outlier_and_rows_that_were_erased_are_treated_as_in_one_process(name):
    config = replace(CONFIGS[name], events=replace(CONFIGS[name].events, expire={"u": 1}))
    local, sharded = Stream(config), Stream(config)
    local_rows, sharded_rows = (Indexer(config, stream.state) for stream in (local, sharded))
    for day in range(3):
        overflow = decode(config, [("ü5", 2, DAY * (11 + day) - 1, 1e12)])
        events = concatenate([day_of_events(config, day), overflow])
        local.apply(local_rows.index(events))
        sharded.apply(
            index_on_shards(sharded_rows, events, plan_routing(3, "mtp", None), config)[0]
        )
        assert len(local.model.outliers) == 1
        assert sharded.model.outliers.tolist() == local.model.outliers.tolist()
        for stream in local, sharded:
            stream.erase(0, stream.state.ids[0][3:8:4])
    assert sharded.state.ids == local.state.ids
    assert max(map(distance, sharded.model.factors, local.model.factors)) < 1e-4
