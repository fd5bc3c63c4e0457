import re
from pathlib import Path

import numpy as np
import pytest

from support.states import assert_same_state
from support.stored_models import CELLS, FOLDER, dump_keys, load_fixture
from tensortide import Client
from tensortide.config.connections import RedisConfig
from tensortide.errors import StoreError, StoreUnavailableError, SupersededError, UnknownIdError
from tensortide.state import Table, migrations
from tensortide.store import connection, mirror, redis_store
from tensortide.store.commits import CommitPlanner
from tensortide.store.connection import Connection
from tensortide.store.mirror import Mirror, StoredCopy
from tensortide.store.model_file import load_model
from tensortide.store.redis_store import RedisStore

FILE = FOLDER / "format-1" / "poisson.npz"


def reshape(state):
    """Widens, renames and rewrites tables, and changes an array and a value in place."""
    scores = state.tables["anomalies/scores"]
    state.tables["anomalies/scores"] = Table.of(np.pad(scores.data, ((0, 0), (0, 3))), scores.first)
    state.tables["renamed"] = state.tables.pop("ranking/0-1/vectors")
    state.tables["factor/1"].data[:, :-1] *= 4
    state.arrays["factor/1/transform"] /= 2
    state.meta["counts"]["rejected"] += 1000


@pytest.fixture(autouse=True)
def reshaping_step(monkeypatch):
    monkeypatch.setitem(migrations._STEPS_FROM, 1, [*migrations._STEPS_FROM[1], reshape])


@pytest.fixture
def open_store(redis_url, name):
    return lambda: RedisStore(RedisConfig(redis_url), name)


@pytest.fixture
def store(open_store):
    store = open_store()
    load_fixture(store.connection, "poisson")
    return store


@pytest.fixture
def old_writer(store, open_store):
    """A writer whose scripts know only format 1. Calling it commits a change."""
    writer, source = open_store(), connection._source
    for script in ("claim", "commit"):
        text = source(script).replace(f"FORMAT = {migrations.FORMAT}", "FORMAT = 1")
        writer.connection._scripts[script] = writer.connection.redis.register_script(text)
    writer.writer = writer.connection.run("claim")
    stored = StoredCopy(writer.connection)
    writer._planner = CommitPlanner(stored.refresh(), stored.state)

    def commit():
        table, row = stored.state.tables["factor/1"], np.array([0])
        table.write(row, table.read(row) * [3, 3, 3, 3, 1])
        stored.state.meta["counts"]["events"] += 1
        writer.commit(stored.state)

    return commit


def test_readers_migrate_in_memory_and_write_nothing(store, redis_url, name):
    keys, expected = dump_keys(store.connection), load_model(FILE)
    assert "renamed" in expected.tables
    assert_same_state(store.load(), expected)
    assert store.load(("table:renamed",)).tables["renamed"].size
    head = store.head()
    assert (head.format, head.meta) == (1, expected.meta)
    assert head.catalog.tables.keys() == expected.tables.keys()

    served, saved = Client(redis_url, name), Client.from_file(FILE)
    assert served.status().rejected == 1000
    np.testing.assert_array_equal(served.rows("item", "pan0"), saved.rows("item", "pan0"))
    np.testing.assert_array_equal(served.predict(CELLS).values, saved.predict(CELLS).values)
    with pytest.raises(UnknownIdError):
        served.rows("item", "nothing")
    assert dump_keys(store.connection) == keys


def test_a_reader_follows_the_old_writer_and_then_the_new(store, old_writer, redis_url, name):
    client, follower = Client(redis_url, name), Mirror(store.connection, ("table:windows",))
    first = load_model(FILE).ids[1][0]
    row, events = client.rows("item", first), client.status().events
    follower.refresh()
    old_writer()
    for change in (lambda: None, store.claim):
        change()
        np.testing.assert_allclose(client.rows("item", first), 3 * row, rtol=1e-5)
        np.testing.assert_allclose(client.factor("item")[1][:1], 3 * row, rtol=1e-5)
        assert (client.status().events, client.status().rejected) == (events + 1, 1000)
        assert store.head().meta == follower.refresh().meta
    assert list(follower.state.tables) == ["windows", "windows/positions"]


@pytest.mark.parametrize("work", [1, 10**6])
def test_the_writer_migrates_once_in_one_commit(store, open_store, monkeypatch, work):
    monkeypatch.setattr(redis_store, "_WORK_PER_STEP", work)
    before = store.head()
    for writer in (store, open_store()):
        assert_same_state(writer.claim(), load_model(FILE))
        assert_same_state(open_store().load(), load_model(FILE))
        assert (writer.head().format, writer.version) == (2, before.version + 1)
    assert not [key for key in dump_keys(store.connection) if key.startswith("table:seen/")]
    assert store.head().catalog.tables["factor/0"].born < before.version


def test_a_crash_before_the_commit_leaves_format_1(store, open_store, monkeypatch):
    keys, run = dump_keys(store.connection), Connection.run

    def crash(connection, script, *arguments):
        if script == "commit":
            raise StoreUnavailableError
        return run(connection, script, *arguments)

    with monkeypatch.context() as patch, pytest.raises(StoreUnavailableError):
        patch.setattr(Connection, "run", crash)
        store.claim()
    assert dump_keys(store.connection) | {"head": None} == keys | {"head": None}
    assert store.head().format == 1
    assert_same_state(open_store().claim(), load_model(FILE))


def test_a_writer_of_format_1_is_shut_out(store, old_writer, monkeypatch):
    def race(state, stored_format):
        with pytest.raises(SupersededError):
            old_writer()
        return migrations.migrated(state, stored_format)

    monkeypatch.setattr(redis_store, "migrated", race)
    store.claim()
    with pytest.raises(StoreError, match="has format 2"):
        old_writer()
    assert_same_state(store.load(), load_model(FILE))


def test_a_migration_in_the_middle_of_a_copy_is_not_applied_twice(store, open_store, monkeypatch):
    monkeypatch.setattr(mirror, "_RUNS_PER_REQUEST", 10)
    run, scripts = store.connection.run, []

    def interrupted(script, *arguments):
        scripts.append(script)
        if len(scripts) == 3:
            open_store().claim()
        return run(script, *arguments)

    monkeypatch.setattr(store.connection, "run", interrupted)
    assert_same_state(store.load(), load_model(FILE))
    assert scripts[:4] == ["poll", "read", "read", "poll"]


def test_the_documented_script_reads_a_row_in_both_formats(store, redis_url, name, monkeypatch):
    monkeypatch.setitem(migrations._STEPS_FROM, 1, migrations._STEPS_FROM[1][:-1])
    page = (Path(__file__).parents[2] / "docs" / "storage.md").read_text()
    script = re.search(r"EVAL_RO '(.*?)' 1 ", page, re.S)[1]
    expected = Client.from_file(FILE).rows("item", "pan3")[0]
    for change in (lambda: None, store.claim):
        change()
        text = store.connection.redis.eval_ro(script, 1, f"{{{name}}}:head", 1, "pan3")
        np.testing.assert_allclose(np.array(text.split(), float), expected, rtol=1e-5, atol=1e-9)
