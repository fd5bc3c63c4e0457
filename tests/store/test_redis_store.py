import threading

import numpy as np
import pytest

from support.states import assert_same_state, change_at_random, sample_state
from tensortide.config.connections import RedisConfig
from tensortide.errors import (
    DamagedModelError,
    RolledBackError,
    StoreError,
    StoreUnavailableError,
    SupersededError,
)
from tensortide.state.schema.pipeline import CHECKPOINT, WAITING, Checkpoint
from tensortide.store import mirror, redis_store, table_writes
from tensortide.store.connection import Connection
from tensortide.store.mirror import Mirror
from tensortide.store.redis_store import RedisStore


@pytest.fixture
def open_store(redis_url, name):
    return lambda url=redis_url: RedisStore(RedisConfig(url), name)


@pytest.fixture(params=["direct", "staged"])
def either_upload(request, monkeypatch):
    if request.param == "staged":
        monkeypatch.setattr(redis_store, "_WORK_PER_STEP", 1)


def committed(store, state):
    assert store.claim() is None
    store.commit(state)
    return state


def keys_of(store):
    prefix = store.connection.prefix
    return {key.decode()[len(prefix) :] for key in store.connection.redis.keys(f"{prefix}*")}


@pytest.mark.parametrize("seed", range(3))
def test_every_reader_and_later_writer_gets_the_state(open_store, either_upload, seed):
    rng, store = np.random.default_rng(seed), open_store()
    state = committed(store, sample_state())
    follower = Mirror(open_store().connection)
    for step in range(40):
        change_at_random(state, rng)
        store.commit(state)
        if rng.random() < 0.4:
            assert follower.refresh().version == store.version == step + 2
            assert_same_state(follower.state, state)
        if rng.random() < 0.2:
            store, before = open_store(), state
            state = store.claim()
            assert_same_state(state, before)
    blocks = {
        f"table:{name}:{block}"
        for name, shape in store.head().catalog.tables.items()
        for block in shape.blocks
    }
    assert {key for key in keys_of(store) if key.startswith(("table:", "staged:"))} == blocks
    assert {key[6:] for key in keys_of(store) if key.startswith("array:")} == set(state.arrays)


@pytest.mark.parametrize("seed", range(2))
def test_a_commit_is_whole_at_every_step_of_its_folding(open_store, monkeypatch, seed):
    monkeypatch.setattr(redis_store, "_WORK_PER_STEP", 3)
    monkeypatch.setattr(table_writes, "_SPANS_PER_PATCH", 8)
    rng, store = np.random.default_rng(seed), open_store()
    state, follower, steps = committed(store, sample_state(8000)), Mirror(store.connection), 0
    follower.refresh()
    for _ in range(6):
        change_at_random(state, rng)
        table = state.tables.setdefault("large", sample_state(8000).tables["rows"])
        rows = np.flatnonzero(
            rng.random(len(table.data)) < np.linspace(0, 0.3, len(table.data)) ** 2
        )
        table.write(table.first + rows, rng.integers(1, 200, (len(rows), table.data.shape[1])))
        with monkeypatch.context() as patch:
            patch.setattr(RedisStore, "_fold", lambda _: None)
            store.commit(state)
        follower.refresh()
        assert_same_state(follower.state, state)
        while store.connection.run("fold", 20):
            assert_same_state(store.load(), state)
            steps += 1
    assert steps > 12


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_fold_that_was_cut_short_is_finished(open_store, monkeypatch, is_replaced):
    store = open_store()
    with monkeypatch.context() as patch:
        patch.setattr(RedisStore, "_fold", lambda _: None)
        state = committed(store, sample_state(50_000))
    redis, prefix = store.connection.redis, store.connection.prefix
    staged = redis.keys(f"{prefix}staged:*")
    assert {redis.ttl(key) for key in staged} == {-1}
    if is_replaced:
        assert_same_state(open_store().claim(), state)
    else:
        state.tables["rows"].write(np.array([7]), 1.0)
        store.commit(state)
    assert not [key for key in keys_of(store) if key.startswith(("staged:", "unfolded"))]
    assert_same_state(store.load(), state)


@pytest.mark.parametrize("lost", ["unfolded", "staged:*:table:*", "staged:*:patch:*"])
def test_a_write_that_is_lost_before_it_is_folded_is_named(open_store, monkeypatch, lost):
    store = open_store()
    state = committed(store, sample_state(50_000))
    state.tables["rows"].write(np.r_[:20_000, 20_000:50_000:100], 1.0)
    with monkeypatch.context() as patch:
        patch.setattr(RedisStore, "_fold", lambda _: None)
        store.commit(state)
    key = store.connection.redis.keys(store.connection.prefix + lost)[0]
    store.connection.redis.delete(key)
    for action in (store.load, store._fold):
        with pytest.raises(DamagedModelError, match=f"{key.decode()[-8:]} is missing"):
            action()


def test_an_upload_that_expired_is_sent_again(open_store, monkeypatch):
    store, state = open_store(), sample_state(50_000)
    store.claim()
    stage = store._stage

    def lose_a_block(upload, commit):
        stage(upload, commit)
        store.connection.redis.delete(f"{store.connection.prefix}staged:{upload}:table:rows:3")

    with monkeypatch.context() as patch, pytest.raises(StoreUnavailableError, match="was lost"):
        patch.setattr(store, "_stage", lose_a_block)
        store.commit(state)
    assert keys_of(store) == {"head"}
    store.flush()
    assert_same_state(store.load(), state)


def test_only_a_checkpoint_keeps_the_revision(open_store):
    store, state = open_store(), sample_state()
    committed(store, state)
    changes = [
        lambda: state.meta.update(step=1),
        lambda: state.tables["rows"].write(np.array([1]), 1.0),
        lambda: state.tables["rows"].drop_before(5),
        lambda: state.arrays.pop("matrix"),
        lambda: state.ids[0].append("new"),
    ]
    for number, change in enumerate(changes):
        before = store.head().revision
        CHECKPOINT.set(state, Checkpoint(str(number)))
        WAITING.set(state, np.zeros((number, 6), np.int64))
        store.commit(state)
        assert store.head().revision == before
        change()
        store.commit(state)
        assert store.head().revision != before


def test_there_is_no_model_before_the_first_commit(open_store):
    store = open_store()
    assert (store.head(), store.load(), store.claim(), store.head()) == (None,) * 4


def test_traffic_follows_the_change_and_not_the_model(start_redis, open_store):
    store = open_store(start_redis().url)
    state = committed(store, sample_state(100_000))
    follower = Mirror(store.connection)
    follower.refresh()

    def traffic():
        stats = store.connection.redis.info("stats")
        return stats["total_net_input_bytes"] + stats["total_net_output_bytes"]

    before = traffic()
    state.tables["rows"].write(np.arange(0, 100_000, 1000), 1.0)
    store.commit(state)
    follower.refresh()
    assert traffic() - before < 40_000
    assert_same_state(follower.state, state)


def test_a_load_can_be_limited_to_some_parts(open_store):
    state = committed(open_store(), sample_state())
    loaded = open_store().load(("ids:",))
    assert (loaded.ids, loaded.meta, loaded.tables, loaded.arrays) == (
        state.ids,
        state.meta,
        {},
        {},
    )


def test_an_earlier_writer_is_refused(open_store, either_upload):
    old, new = open_store(), open_store()
    state = committed(old, sample_state())
    new.claim()
    state.tables["rows"].write(np.arange(5), 9.0)
    with pytest.raises(SupersededError):
        old.commit(state)
    assert_same_state(new.load(), sample_state())


def test_a_server_that_came_back_earlier_is_noticed(start_redis, open_store):
    server = start_redis()
    store = open_store(server.url)
    state = committed(store, sample_state())
    store.connection.redis.save()
    state.tables["rows"].write(np.array([1]), 1.0)
    store.commit(state)
    follower = Mirror(open_store(server.url).connection)
    follower.refresh()

    server.kill()
    with pytest.raises(StoreUnavailableError, match=str(server.port)):
        store.commit(state)
    server.start()
    with pytest.raises(RolledBackError, match="version 1"):
        store.flush()

    state = store.claim()
    for row in (2, 3):
        state.tables["rows"].write(np.array([row]), 1.0)
        store.commit(state)
    follower.refresh()
    assert_same_state(follower.state, state)

    store.connection.redis.flushall()
    with pytest.raises(RolledBackError, match="version 0"):
        store.commit(state)
    assert follower.refresh() is None


def test_a_full_server_takes_a_commit_whole_or_not_at_all(start_redis, open_store, either_upload):
    store = open_store(start_redis({"maxmemory": "4mb"}).url)
    state = committed(store, sample_state())
    table = state.tables["rows"]
    with pytest.raises(StoreUnavailableError, match="out of memory"):
        for _ in range(100):
            size = table.size
            table.grow(size + 3000)
            table.write(np.arange(table.size), table.size)
            store.commit(state)
    stored = store.load().tables["rows"]
    assert stored.size == size
    assert (stored.data == size).all()
    store.connection.redis.config_set("maxmemory", 0)
    store.flush()
    assert_same_state(store.load(), state)


def test_a_commit_whose_reply_was_lost_counts_once(open_store, either_upload, monkeypatch):
    store = open_store()
    state = committed(store, sample_state())
    run = Connection.run

    def lose_reply(connection, script, *arguments):
        reply = run(connection, script, *arguments)
        if script == "commit":
            raise StoreUnavailableError
        return reply

    state.ids[0].append("new")
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailableError):
        patch.setattr(Connection, "run", lose_reply)
        store.commit(state)
    store.flush()
    assert store.version == store.head().version == 2
    assert_same_state(store.load(), state)


def test_a_slow_reader_sees_one_version_of_a_busy_model(open_store, monkeypatch):
    monkeypatch.setattr(mirror, "_RUNS_PER_REQUEST", 100)
    store, state = open_store(), sample_state(200_000)
    table, rng, done = state.tables["rows"], np.random.default_rng(0), threading.Event()
    table.data[:] = 0
    committed(store, state)

    def write():
        while not done.is_set():
            state.meta["step"] += 1
            rows = rng.choice(table.size, 50, replace=False)
            table.write(rows, table.read(rows) + 1)
            state.arrays["step"] = np.array(state.meta["step"])
            state.ids[1].append(str(state.meta["step"]))
            store.commit(state)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        steps = set()
        while len(steps) < 5:
            found = open_store().load()
            step = found.meta["step"]
            steps.add(step)
            assert found.tables["rows"].data.sum(dtype=np.float64) == step * 50 * 17
            assert found.arrays.get("step", 0) == step
            assert found.ids[1] == [str(n + 1) for n in range(step)]
    finally:
        done.set()
        writer.join()


def test_a_reader_that_the_log_has_left_behind_starts_again(open_store, monkeypatch):
    monkeypatch.setattr("tensortide.store.commits._LOG_ENTRIES", (16, 256))
    store = open_store()
    state = committed(store, sample_state())
    follower = Mirror(store.connection)
    follower.refresh()
    for row in range(300):
        state.tables["rows"].write(np.array([row]), -1.0)
        store.commit(state)
    assert store.connection.redis.llen(f"{store.connection.prefix}changes") == 256
    follower.refresh()
    assert_same_state(follower.state, state)


@pytest.mark.parametrize("key", ["head", "table:rows:1", "array:matrix", "ids:0", "index:0"])
def test_a_missing_key_is_named(open_store, key):
    store = open_store()
    committed(store, sample_state())
    store.connection.redis.delete(store.connection.prefix + key)
    for read in (open_store().load, open_store().claim):
        with pytest.raises(DamagedModelError, match=f"{key} is missing.*restore"):
            read()


def test_writing_into_a_lost_block_does_not_hide_the_loss(open_store):
    store = open_store()
    state = committed(store, sample_state())
    store.connection.redis.delete(f"{store.connection.prefix}table:rows:0")
    last_row = store.head().catalog.tables["rows"].block_rows - 1
    state.tables["rows"].write(np.array([last_row]), 1.0)
    for action in (lambda: store.commit(state), store.load):
        with pytest.raises(DamagedModelError, match="table:rows:0"):
            action()


def test_an_unknown_format_is_refused(open_store):
    store = open_store()
    state = committed(store, sample_state())
    store.connection.redis.hset(f"{store.connection.prefix}head", "format", 99)
    for action in (store.head, store.load, lambda: store.commit(state), store.claim):
        with pytest.raises(StoreError, match="has format 99; this release reads 1 to 2"):
            action()
