"""Commits, outages and what is held."""

import shutil
import signal
from copy import deepcopy

import numpy as np
import pytest

from support.serving import serving
from support.shop import shop_rows
from support.stored_models import CELLS, load_fixture
from tensortide import Client
from tensortide.config.connections import RedisConfig
from tensortide.query.held_parts import HeldWhole
from tensortide.query.histories import RANKING_PARTS, Pair
from tensortide.query.snapshot import SnapshotView
from tensortide.state.schema.pipeline import CHECKPOINT, Checkpoint
from tensortide.store.connection import Connection
from tensortide.store.model_file import save_model
from tensortide.store.remote_reader import Outdated
from tensortide_services.dev.process import wait_until
from tensortide_services.server import refresher
from tensortide_services.server.answering import SnapshotClient
from tensortide_services.server.origins import FileOrigin, RedisOrigin

COOK = {"mode": "item", "given": {"user": "cook1"}}


def event(user, item, day="2024-01-29"):
    return {"user": user, "item": item, "city": "city0", "stars": 1.0, "day": day}


def held(api):
    return api.refresher.current().view.model.held


def test_a_commit_reaches_the_answers(open_shop, redis_url):
    shop = open_shop(redis_url)
    with serving(shop.origin()) as api:
        shop.learn([*shop_rows([28]), *[event("newcomer", "kettle")] * 5])
        api.wait_for_version(2)
        answer = api.ask("top", mode="item", given={"user": "newcomer"})
    assert answer["ids"] == Client.from_state(shop.state).top("item", {"user": "newcomer"}).ids
    assert "kettle" in answer["ids"] and answer["snapshot"]["version"] == 2


def test_readers_keep_their_caches_over_a_checkpoint(open_shop, redis_url):
    shop = open_shop(redis_url)
    origin, client = shop.origin(), Client(redis_url, shop.config.name)
    view, row = SnapshotView(origin.take(())), client.rows("user", "cook1")

    def scorers():
        return [Pair(each, 0, 1).scorer for each in (view, client._source.view(RANKING_PARTS))]

    before = scorers()
    CHECKPOINT.set(shop.state, Checkpoint("later"))
    shop.store.commit(shop.state)
    view = SnapshotView(origin.take(()), view)
    assert view.model.version == 2 and scorers() == before
    assert np.array_equal(SnapshotClient(view.session()).rows("user", "cook1"), row)
    shop.learn(shop_rows([28]))
    view = SnapshotView(origin.take(()), view)
    assert not set(scorers()) & set(before)


def test_a_snapshot_stays_at_its_version_while_redis_moves_on(open_shop, redis_url):
    shop = open_shop(redis_url)
    origin, before = shop.origin(), Client.from_state(deepcopy(shop.state))
    session = SnapshotView(origin.take(())).session()
    unseen = before.top(**COOK, exclude_seen=True).ids
    shop.learn([event("cook1", unseen[0]), event("cook1", "kettle"), event("newcomer", "pan0")])
    assert origin.take(()).version == 2 and origin.take(()) is None
    client = SnapshotClient(session)

    cells = {"user": "hiker2", "item": "boot0", "city": "city0", "day": "2024-01-27"}
    assert client.predict(cells).values == pytest.approx(before.predict(cells).values)
    assert np.array_equal(client.rows("item", "pan0"), before.rows("item", "pan0"))
    with pytest.raises(Outdated):
        client.rows("user", "cook1")
    assert client.top("item", {"user": "newcomer"}).unknown == ["user"]
    # Only the history is newer, and the answer says so.
    later = client.top(**COOK, k=100, exclude_seen=True)
    assert unseen[0] not in later.ids and "kettle" not in later.ids and len(later.ids)
    assert np.isfinite(client.top(**COOK).scores).all() and session.history_version == 2


def test_a_row_that_has_just_changed_comes_from_the_next_snapshot(
    open_shop, redis_url, monkeypatch
):
    monkeypatch.setattr(refresher, "_POLL_SECONDS", 60)
    monkeypatch.setattr(refresher, "_LONGEST_REST", 60)
    shop = open_shop(redis_url)
    with serving(shop.origin()) as api:
        shop.learn([event("cook1", "pan0")])
        assert api.ask("rows", mode="user", ids="hiker2")["snapshot"]["version"] == 1
        answer = api.ask("rows", mode="user", ids="cook1")
    assert answer["snapshot"]["version"] == 2
    assert np.allclose(answer["rows"], Client.from_state(shop.state).rows("user", "cook1"))


def test_nothing_of_the_users_is_held_but_while_questions_need_it(
    open_shop, redis_url, monkeypatch
):
    with serving(open_shop(redis_url).origin()) as api:
        api.ask("top", **COOK, exclude_seen=True)
        api.ask("top", mode="item", given={"user": "nobody"})
        api.ask("similar", mode="item", id="pan0")
        api.ask("predict", cells={"user": "cook1", "item": "pan0"})
        usual = held(api)
        of_users = ["ids:0", "table:factor/0", "table:ranking/0-1/vectors"]
        of_users += [f"table:history/{name}" for name in ("0-1/slots", "0-1/log", "1-0/log")]
        assert not [part for part in of_users if part.startswith(usual)]
        api.ask("components")
        assert set(held(api)) - set(usual) == {"table:factor/0"}
        monkeypatch.setattr(refresher, "_IDLE_SECONDS", 0)
        wait_until(lambda: held(api) == usual)


def test_while_redis_is_away_answers_come_from_the_last_snapshot(open_shop, start_redis):
    redis = start_redis({"appendonly": "yes", "appendfsync": "always"})
    shop = open_shop(redis.url)
    with serving(shop.origin()) as api, serving(shop.origin("all held")) as small:
        own, anomalies = api.ask("top", **COOK), api.ask("anomalies", k=1)["anomalies"]
        redis.kill()
        wait_until(lambda: api.ask("status")["snapshot"]["age"] > 0.3)
        wait_until(lambda: all(a.ask("status")["snapshot"]["stale"] for a in (api, small)))

        answer = api.ask("top", **COOK)
        assert answer["snapshot"]["without_history"] and answer["snapshot"]["version"] == 1
        assert answer["ids"] == api.ask("top", mode="item")["ids"] != own["ids"]
        assert small.ask("top", **COOK)["ids"] == own["ids"]
        assert api.ask("anomalies", k=1)["anomalies"] == anomalies
        assert "cook1" in str(anomalies) and api.get("/readyz").ok
        assert api.ask("similar", mode="item", id="pan0")["snapshot"]["without_history"]
        assert api.post("rows", json={"mode": "user", "ids": "cook1"}).status_code == 503
        assert api.post("components", json={}).status_code == 503

        redis.start()
        wait_until(lambda: not api.ask("status")["snapshot"]["stale"])
        assert api.ask("top", **COOK)["ids"] == own["ids"]


def test_a_redis_that_hangs_is_not_waited_for(open_shop, start_redis):
    redis = start_redis()
    config = open_shop(redis.url).config
    with serving(RedisOrigin(config.redis, config.name, 0.2, HeldWhole(10, 0))) as api:
        redis.process.signal(signal.SIGSTOP)
        assert api.ask("top", **COOK)["snapshot"]["without_history"]
        redis.process.signal(signal.SIGCONT)
        wait_until(lambda: not api.ask("top", **COOK)["snapshot"]["without_history"])


def test_it_waits_for_a_model_and_only_reads(open_shop, start_redis):
    redis = start_redis({"user": "reader on >secret ~* +@read +@connection +@scripting"})
    shop = open_shop(redis.url)
    config = RedisConfig(redis.url, "reader", "secret")
    with serving(RedisOrigin(config, "absent", 30), wait=False) as api:
        wait_until(lambda: "no model named" in api.post("top", json=COOK).text)
        assert api.post("top", json=COOK).status_code == api.get("/readyz").status_code == 503
    with serving(RedisOrigin(config, shop.config.name, 30, HeldWhole(10, 0))) as api:
        assert not api.ask("top", **COOK)["snapshot"]["without_history"]
        assert api.ask("components")["components"]


def test_a_model_of_format_1_is_served(redis_url, name):
    config = RedisConfig(redis_url)
    predicted = load_fixture(Connection(config, name), "poisson")
    with serving(RedisOrigin(config, name, 30, HeldWhole(10, 0))) as api:
        assert api.ask("predict", cells=CELLS)["values"] == pytest.approx(predicted, rel=1e-4)
        assert api.ask("top", **COOK)["ids"]


def test_a_file_is_read_again_once_replaced(open_shop, redis_url, model_file, tmp_path):
    path, shop = shutil.copy(model_file, tmp_path / "shop.npz"), open_shop(redis_url)
    with serving(FileOrigin(path)) as api:
        path.write_bytes(b"half a file")
        wait_until(lambda: api.ask("top", **COOK)["snapshot"]["stale"])
        shop.learn(shop_rows([28]))
        save_model(shop.state, path)
        wait_until(lambda: api.ask("status")["windows"] == 29)
