import json
import traceback
from itertools import product

import pytest

from support.deployment import config_with
from support.manual import blocks
from support.redis_failover import PASSWORD, SENTINEL_PASSWORD, WithCluster, WithSentinel, admin
from support.shop import learn, shop_config, shop_rows
from support.states import assert_same_state
from tensortide import Client
from tensortide.config.connections import RedisConfig
from tensortide.errors import InputError, RolledBackError, StoreError, StoreUnavailableError
from tensortide.store import redis_store
from tensortide.store.redis_store import RedisStore
from tensortide_services.check.redis import check_redis


def failure(url):
    """The error, once it is known to hold no secret."""
    with pytest.raises(StoreError) as caught:
        RedisStore(RedisConfig(url, failover_wait=0), "shop").head()
    shown = "".join(traceback.format_exception(caught.value))
    assert PASSWORD not in shown
    assert SENTINEL_PASSWORD not in shown
    return caught.value


@pytest.mark.parametrize("kind", [WithSentinel, WithCluster])
def test_a_writer_a_client_and_commands_follow_a_replica_that_was_behind(
    kind, tmp_path, cleanup, cli, monkeypatch
):
    servers = cleanup.enter_context(kind(tmp_path))
    config = shop_config(url=servers.url)
    store, client = RedisStore(config.redis, "shop"), Client(servers.url, "shop")
    assert "refused the login" in str(failure(servers.url.replace(PASSWORD, PASSWORD * 2)))
    findings = {finding.subject: finding for finding in check_redis(config)}
    assert (findings["Redis"].level, findings["Failover"].level) == ("ok", "ok")

    store.claim()
    state = learn(config, shop_rows(range(2)), after_window=store.commit)
    servers.cut_off_replica()
    learn(config, shop_rows([2]), state, store.commit)
    assert client.status().windows == 3
    servers.primary.kill()

    assert client.status().windows == 2
    with pytest.raises(RolledBackError):
        learn(config, shop_rows([3]), state, store.commit)
    monkeypatch.setattr(redis_store, "_WORK_PER_STEP", 1)
    state = learn(config, shop_rows([2, 3]), store.claim(), store.commit)
    assert_same_state(store.load(), state)
    assert client.rows("item", "pan0").shape == (1, 4)

    path = tmp_path / "shop.toml"
    path.write_text(
        'name = "shop"\nevents = {modes = ["user", "item"], time = "day", window = "1d"}'
    )
    environment = {"TENSORTIDE_REDIS__URL": servers.url}
    status = cli("query", "status", "--config", path, "--json", env=environment)
    assert json.loads(status.stdout)["windows"] == 4
    assert {f.subject: f.level for f in check_redis(config)}["Failover"] == "warning"


def test_nothing_is_read_or_written_while_the_models_slot_moves(tmp_path, cleanup):
    cluster = cleanup.enter_context(WithCluster(tmp_path))
    source, target, config = cluster.primary, cluster.others[0], shop_config(url=cluster.url)
    store = RedisStore(RedisConfig(f"{cluster.url}?failover_wait=0"), "shop")
    store.claim()
    state = learn(config, shop_rows([0]), after_window=store.commit)
    assert "redis+cluster://" in str(failure(f"redis://:{PASSWORD}@127.0.0.1:{target.port}"))

    slot, keys = cluster.command(source, "KEYSLOT", "shop"), admin(source).keys()
    cluster.command(target, "SETSLOT", slot, "IMPORTING", cluster.command(source, "MYID"))
    cluster.command(source, "SETSLOT", slot, "MIGRATING", cluster.command(target, "MYID"))
    learn(config, shop_rows([1]), state, store.prepare)
    for moved in ("{shop}:ids:0", "{shop}:head"), keys:
        for key in moved:
            admin(source).migrate("127.0.0.1", target.port, key, 0, 5000, auth=PASSWORD)
            if moved is not keys:
                with pytest.raises(StoreUnavailableError):
                    store.flush()
    for server in (target, source):
        cluster.command(server, "SETSLOT", slot, "NODE", cluster.command(target, "MYID"))
    store.flush()
    assert_same_state(store.load(), state)


def test_the_documented_users_work_in_a_cluster(tmp_path, cleanup):
    cluster = cleanup.enter_context(WithCluster(tmp_path))
    (rules,) = [b.text for b in blocks("storage.md") if b.text.startswith("ACL SETUSER")]
    for server, rule in product(cluster.servers, rules.splitlines()):
        admin(server).execute_command(*rule.replace("PASSWORD", PASSWORD).split(), "+cluster|slots")
    writer, reader = (cluster.url.replace("//", f"//shop-{user}") for user in ("writer", "reader"))
    store = RedisStore(RedisConfig(writer, failover_wait=0), "shop")
    store.claim()
    learn(shop_config(), shop_rows([0]), after_window=store.commit)
    assert Client(reader, "shop").status().windows == 1


def test_a_url_of_the_wrong_kind_is_explained(tmp_path, cleanup):
    servers = cleanup.enter_context(WithSentinel(tmp_path))
    assert "refused sentinel_password" in str(failure(servers.url + "x"))
    assert "with a primary 'other'" in str(failure(servers.url.replace("models", "other")))
    single = f"redis+cluster://:{PASSWORD}@127.0.0.1:{servers.primary.port}"
    assert "is no cluster" in str(failure(single))
    sentinel = {"url": f"redis://:{SENTINEL_PASSWORD}@127.0.0.1:{servers.port}"}
    assert any("redis+sentinel://" in f.text for f in check_redis(config_with(redis=sentinel)))


@pytest.mark.parametrize(
    "url",
    [
        "redis://a:1,b:2",
        "redis+sentinel://a:1",
        "redis+sentinel://a:x/name",
        "redis+cluster://a:1/2",
        "redis+cluster://a:1?nonsense=1",
        "redis+cluster://a:1?failover_wait=soon",
        "unix+cluster:///socket",
    ],
)
def test_a_faulty_url_is_refused_before_connecting(url):
    with pytest.raises(InputError):
        Client(url, "shop")
