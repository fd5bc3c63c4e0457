"""Events of windows that have not closed, through the real services."""

import json
import time

import numpy as np
import pytest

from support.serving import serving
from support.traces import redis_holds
from tensortide import Client, EventModel
from tensortide.errors import StoreError
from tensortide.query.open_events import OpenLogFollower
from tensortide.store.open_log import LogPlace, read_open_log
from tensortide_services.server.origins import RedisOrigin

DAY = 86_400
# Tomorrow's window stays open even if the test runs over midnight.
OPEN = (int(time.time()) // DAY + 1) * DAY
BY_EVENT_TIME = {"lateness": 0, "idle_timeout": 600}
HIKING, COOKING = ([f"{kind}{n}" for n in range(6)] for kind in ("boot", "pan"))


def event(user, item, start=OPEN):
    return {"user": user, "item": item, "t": start}


def shopping(start, seed=0):
    rng = np.random.default_rng(seed)
    return [
        event(f"{kind}{n}", str(item), start)
        for kind, items in (("hiker", HIKING), ("cook", COOKING))
        for n in range(15)
        for item in rng.choice(items, 2, replace=False)
    ]


def history(days):
    return [each for day in range(days) for each in shopping(OPEN - (days + 2 - day) * DAY, day)]


def open_events(deployment):
    follower = OpenLogFollower(deployment.store.connection)
    follower.fetch()
    return follower.settle(deployment.store.load())


def logged(deployment):
    blocks = read_open_log(deployment.store.connection, LogPlace()).blocks
    return sum(len(block.records) for block in blocks)


def unseen(client, user):
    try:
        return client.top("item", {"user": user}, 20, exclude_seen=True).ids
    except StoreError:
        return []


def test_a_new_deployment_ranks_from_its_open_window(deploy, cli):
    deployment = deploy(partitions=1, events={"window": "1d"})
    deployment.start_all()
    client = Client(deployment.config.redis, deployment.name)
    with serving(RedisOrigin(deployment.config.redis, deployment.name, 30), wait=False) as api:
        deployment.send([*shopping(OPEN), event("ann", "pan0")])
        deployment.wait(lambda: len(unseen(client, "ann")) == 11)
        alike = {each["user"] for each in shopping(OPEN) if each["item"] == "pan0"}
        theirs = {each["item"] for each in shopping(OPEN) if each["user"] in alike} - {"pan0"}
        assert set(unseen(client, "ann")[: len(theirs)]) == theirs

        ask = {"mode": "item", "given": {"user": "ann"}, "k": 20, "exclude_seen": True}
        deployment.wait(
            lambda: api.post("top", json=ask).json().get("ids") == unseen(client, "ann")
        )
        assert api.get("/readyz").ok and api.post("components", json={}).status_code == 503
        words = "query", "top", "item", "user=ann", "--exclude-seen", "--json"
        printed = json.loads(cli(*words, "--config", deployment.path).stdout)
        assert printed["ids"] == unseen(client, "ann")[:10] and printed["measure"] == "open"

        deployment.send(history(3))
        deployment.wait_for_events(180)
        deployment.wait(lambda: api.ask("top", **ask)["measure"] == "score")
        assert "pan0" not in api.ask("top", **ask)["ids"]


@pytest.mark.parametrize("workers", [0, 1])
def test_open_events_count_once_and_change_nothing_learnt(deploy, workers):
    deployment = deploy(partitions=1, events={"window": "1d"}, pipeline=BY_EVENT_TIME)
    sent, day = history(8), OPEN - 2 * DAY
    today = [event("cook1", "pan1", day)] * 5
    deployment.send(sent + today)
    deployment.start_all(workers)
    deployment.wait_for_events(len(sent))
    client = Client(deployment.config.redis, deployment.name)
    assert len(unseen(client, "ann")) == 12

    for user, item in [("ann", "boot0"), ("ann", "boot1"), ("bob", "new"), ("bob", "pan0")]:
        today.append(event(user, item, day))
        deployment.send(today[-1:])
    deployment.wait(lambda: "pan0" not in unseen(client, "bob"))
    assert "new" in unseen(client, "ann") and "new" not in unseen(client, "bob")
    assert set(unseen(client, "ann")[:4]) == set(HIKING[2:])
    assert set(unseen(client, "bob")[:5]) == set(COOKING[1:])
    before = client.top("item", {"user": "ann"})

    for role in ("aggregator", "partitioner"):
        deployment.forget(deployment.running[role][0]).kill()
        deployment.start(role)
    today.append(event("cy", "pan1", day))
    deployment.send(today[-1:])
    deployment.wait(lambda: "pan1" not in unseen(client, "cy"))
    assert len(open_events(deployment)) == len(today)
    assert client.top("item", {"user": "ann"}).scores.tolist() == before.scores.tolist()

    deployment.send([event("dee", "pan2", day + DAY)] * 5)

    def has_closed():
        assert "boot0" not in unseen(client, "ann")
        return deployment.counts().events > len(sent) and "pan2" not in unseen(client, "dee")

    deployment.wait(has_closed)
    deployment.wait_for_events(len(sent) + len(today))
    assert len(open_events(deployment)) == 5
    config = deployment.config
    fitted = EventModel(modes=["user", "item"], time="t", window="1d", **config.model)
    fitted.learn({key: [each[key] for each in sent + today] for key in sent[0]})
    np.testing.assert_allclose(client.factor("item")[1], fitted.factor("item")[1], atol=1e-6)
    served, learnt = (model.top("item", {"user": "ann"}) for model in (client, fitted))
    assert served.ids == learnt.ids and served.scores == pytest.approx(learnt.scores, abs=1e-4)


def test_a_replay_rebuilds_the_log_and_a_commit_empties_it(deploy):
    deployment = deploy(partitions=1, pipeline=BY_EVENT_TIME)
    deployment.send(shopping(100))
    deployment.start_all()
    deployment.wait(lambda: logged(deployment) == 60)
    redis = deployment.store.connection.redis
    deployment.forget(deployment.running["aggregator"][0]).kill()
    redis.delete(*redis.keys(f"{{{deployment.name}}}:open*"))
    deployment.start("aggregator")
    deployment.wait(lambda: logged(deployment) == 60)

    deployment.configure(pipeline={"idle_timeout": 1})
    deployment.forget(deployment.running["aggregator"][0]).kill()
    deployment.start("aggregator")
    deployment.wait_for_events(60)
    deployment.wait(lambda: not redis.keys(f"{{{deployment.name}}}:open:records:*"))


def test_a_flood_alerts_before_its_window_closes_and_can_be_erased(deploy, cli):
    deployment = deploy(partitions=1, events={"window": "1d"}, pipeline=BY_EVENT_TIME)
    sent, day = history(20), OPEN - 2 * DAY
    deployment.send(sent + shopping(day)[:20])
    deployment.start_all()
    deployment.wait_for_events(len(sent))
    client, [aggregator] = (
        Client(deployment.config.redis, deployment.name),
        deployment.running["aggregator"],
    )
    deployment.wait(lambda: logged(deployment) >= 20)
    assert not client.incidents()

    deployment.send([event("mallory", "pan0", day)] * 300)
    (alert,) = deployment.wait(lambda: client.anomalies(min_score=4, ids={"user": "mallory"}))
    assert alert.provisional and alert.start == day * 10**6
    assert not client.anomalies(min_score=4, ids={"user": "nobody"})
    assert client.incidents(only_open=True)[0].provisional
    deployment.wait(lambda: aggregator.metric("incident_score", since=alert.window) >= 4)
    assert aggregator.metric("provisional_anomaly_score") >= 4
    with serving(RedisOrigin(deployment.config.redis, deployment.name, 30)) as api:
        assert api.ask("anomalies", k=1)["anomalies"][0]["provisional"]
        assert api.get("/").ok

    def last_published():
        return json.loads(deployment.read_topic("anomalies")[-1].value())

    deployment.wait(lambda: last_published()["provisional"])
    cli("erase", "user", "mallory", "--config", deployment.path)
    assert not redis_holds(deployment.store.connection, "mallory") and not client.incidents()
    deployment.wait(lambda: len(open_events(deployment)) == 20)
    assert len(unseen(client, "mallory")) == 12

    deployment.send([event("trudy", "pan0", day)] * 300)
    deployment.wait(lambda: client.incidents(ids={"user": "trudy"}))
    deployment.send(shopping(day + DAY)[:5])
    deployment.wait_for_events(len(sent) + 320)
    (final,) = client.anomalies(min_score=4)
    assert not final.provisional and final.window == alert.window == last_published()["window"]
    assert [incident.provisional for incident in client.incidents()] == [False]
