"""`erase`, `resize` and `expire` on a served model."""

import json

import numpy as np
import polars as pl
import pytest

from support.traces import file_holds, redis_holds
from tensortide import Client, EventModel
from tensortide.errors import UnknownIdError
from tensortide.state.schema.erasure import TOMBSTONES
from tensortide.state.schema.pipeline import CHECKPOINT
from tensortide_services.dev.redis_server import RedisServer

# Only later events close a window.
PATIENT = {"idle_timeout": 600, "lateness": 0}


def window(number, *visitors):
    users = [*visitors, *(f"u{n}" for n in range(10))]
    return [
        {"user": user, "item": f"i{(n + turn) % 4}", "t": 10 * number + turn}
        for turn in range(4)
        for n, user in enumerate(users)
    ]


def send(deployment, *windows):
    deployment.send(event for events in windows for event in events)
    deployment.flush()


def erase(cli, deployment, *ids):
    return json.loads(cli("erase", "user", *ids, "--config", deployment.path, "--json").stdout)


def wait_for_waiting(deployment, events):
    def waiting():
        head = deployment.store.head()
        return head and CHECKPOINT.exists(head) and CHECKPOINT.get(head).to_replay

    deployment.wait(lambda: waiting() == events)


def test_no_replay_brings_back_an_erased_id(deploy, cli):
    deployment = deploy(partitions=1, pipeline=PATIENT)
    deployment.start_all(workers=1)
    send(deployment, window(0, "mallory", "trudy"), window(1, "mallory", "trudy"))
    deployment.wait_for_events(48)
    wait_for_waiting(deployment, 48)
    client = Client(deployment.config.redis, deployment.name)
    assert not client.top("item", {"user": "mallory"}).unknown

    # Events of hers wait in an open window, and others are unread.
    deployment.forget(deployment.running["partitioner"][0]).stop()
    send(deployment, window(2, "mallory", "trudy"))
    assert erase(cli, deployment, "mallory", "nobody") == {
        "mode": "user",
        "erased": ["mallory"],
        "unknown": ["nobody"],
    }
    assert not redis_holds(deployment.store.connection, "mallory")
    assert client.top("item", {"user": "mallory"}).unknown == ["user"]
    with pytest.raises(UnknownIdError):
        client.rows("user", "mallory")

    deployment.forget(deployment.running["aggregator"][0]).kill()
    assert erase(cli, deployment, "trudy")["erased"] == ["trudy"]
    deployment.start("partitioner"), deployment.start("aggregator")
    send(deployment, window(3))
    deployment.wait_for_events(48 + 40 + 40)
    cli("export", "--config", deployment.path, "--out", export := deployment.folder / "export.npz")
    for name in ("mallory", "trudy"):
        assert not redis_holds(deployment.store.connection, name) and not file_holds(export, name)

    send(deployment, window(4, "mallory", "trudy"), window(5))
    deployment.wait_for_events(128 + 40 + 48)
    assert TOMBSTONES.find(deployment.store.load()) is None
    assert client.status().shape[0] == len(deployment.store.load().ids[0]) == 12
    assert not client.top("item", {"user": "mallory"}).unknown


@pytest.mark.parametrize("loses", ["the latest commits", "everything"])
def test_an_erasure_outlasts_a_redis_that_goes_back(deploy, cli, tmp_path, loses):
    with RedisServer(tmp_path / "redis") as redis:
        deployment = deploy(redis=redis.url, partitions=1, pipeline=PATIENT)
        connection = deployment.store.connection
        deployment.start_all()
        send(deployment, window(0, "mallory", "trudy"), window(1, "mallory", "trudy"))
        wait_for_waiting(deployment, 48)
        if loses == "the latest commits":
            connection.redis.save()
        erase(cli, deployment, "mallory")
        deployment.forget(deployment.running["aggregator"][0]).stop()
        erase(cli, deployment, "trudy")
        # This starts her afresh, with another item.
        send(deployment, [{"user": "trudy", "item": "kettle", "t": 19}], window(2))
        redis.restart()
        deployment.start("aggregator")
        deployment.wait_for_events((48 if loses == "the latest commits" else 40) + 41)
        assert not redis_holds(connection, "mallory")
        client = Client(deployment.config.redis, deployment.name)
        unseen = client.top("item", {"user": "trudy"}, exclude_seen=True).ids
        assert sorted(unseen) == ["i0", "i1", "i2", "i3"]

        # An erasure that the model has is not repeated.
        deployment.forget(deployment.running["aggregator"][0]).stop()
        deployment.start("aggregator").wait_for_log("at work")
        send(deployment, window(3))
        deployment.wait(lambda: deployment.counts().windows == 3)
        assert client.rows("user", "trudy").any()
    assert not any(b"mallory" in each.value() for each in deployment.read_topic("erasures"))


def test_an_id_erased_from_a_file_stays_out_of_the_topic_that_repeats_the_file(deploy, cli):
    deployment = deploy(partitions=1, pipeline=PATIENT)
    history, path = (
        window(0, "mallory", "trudy") + window(1, "mallory", "trudy"),
        deployment.folder / "fit.npz",
    )
    EventModel(["user", "item"], "t", "10s", **deployment.config.model).learn(
        pl.DataFrame(history)
    ).save(path)
    assert "1" in cli("erase", "user", "mallory", "--model", path).stdout
    assert not file_holds(path, "mallory")
    cli("restore", "--config", deployment.path, "--model", path)
    deployment.start_all()
    send(deployment, history, window(2), window(3))
    # The others' repeats of the file's very last time are dead letters.
    deployment.wait_for_events(96 + 40, rejected=11)
    assert not redis_holds(deployment.store.connection, "mallory")

    def copies():
        return deployment.store.connection.redis.hlen(f"{{{deployment.name}}}:copies")

    assert copies() == 2 * 88
    erase(cli, deployment, "trudy")
    assert copies() == 2 * 80


def test_the_services_carry_on_after_a_resize_whichever_rank_they_are_given(deploy, cli):
    deployment = deploy(partitions=1, pipeline=PATIENT)
    deployment.start_all(workers=1)
    send(deployment, window(0), window(1))
    deployment.wait_for_events(40)
    client, cell = Client(deployment.config.redis, deployment.name), {"user": "u1", "item": "i1"}
    before = client.predict(cell).values
    status = json.loads(cli("resize", "--rank", 5, "--config", deployment.path, "--json").stdout)
    assert status["settings"]["rank"] == 5 and client.rows("user", "u1").shape == (1, 5)
    np.testing.assert_allclose(client.predict(cell).values, before)

    for number, (role, rank) in enumerate([("aggregator", 3), ("partitioner", 5)], 2):
        deployment.configure(model={"rank": rank})
        deployment.forget(deployment.running[role][0]).stop()
        deployment.start(role)
        send(deployment, window(number))
        deployment.wait_for_events(40 * number)
    assert client.factor("item")[1].shape == (4, 5)
    refused = cli("erase", "person", "u1", "--config", deployment.path, check=False)
    assert "no mode 'person'" in refused.stderr


def test_the_services_expire_what_fit_does(deploy):
    deployment = deploy(partitions=1, pipeline=PATIENT, events={"expire": {"user": "20s"}})
    deployment.start_all(workers=1)
    windows = [window(n, f"guest{n}", f"visitor{n}") for n in range(8)]
    send(deployment, *windows)
    deployment.wait_for_events(7 * 48)
    fitted = EventModel(
        ["user", "item"], "t", "10s", expire={"user": "20s"}, **deployment.config.model
    )
    fitted.learn(pl.DataFrame([event for events in windows[:7] for event in events]))
    users, rows = Client(deployment.config.redis, deployment.name).factor("user")
    assert users == fitted.factor("user")[0] and len(users) == 14
    np.testing.assert_allclose(rows, fitted.factor("user")[1], atol=1e-7)
    deployment.wait(lambda: not redis_holds(deployment.store.connection, "guest4"), 30)
