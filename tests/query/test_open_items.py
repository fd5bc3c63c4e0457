import numpy as np
import polars as pl
import pytest

from support.shop import learn, shop_config, shop_rows
from tensortide import Client
from tensortide.query.open_events import OpenEvents, Segment, keys_of
from tensortide.store.open_log import record_type

CONFIG = shop_config(modes=["user", "item", "city"], seen=["user", "item", "city"])
TODAY = pl.Series(["2024-01-15"]).str.to_datetime().dt.epoch().item()
KETTLES = [(f"cook{n}", "kettle", "city0") for n in range(18)]


def segment(events):
    records = np.zeros(len(events), record_type(3))
    records["start"], records["value"] = TODAY, 1
    records["keys"] = [keys_of(ids) for ids in events]
    records["lengths"] = [list(map(len, ids)) for ids in events]
    return Segment(records, "".join(map("".join, events)).encode())


@pytest.fixture(scope="module")
def state():
    return learn(CONFIG, shop_rows(range(14)))


@pytest.fixture
def client(state):
    client = Client.from_state(state)
    later = [*KETTLES[9:], *[("hiker1", "spam", "city1")] * 500, ("hiker2", "rope", "city1")]
    client._source.view().open_events = OpenEvents([segment(KETTLES[:9]), segment(later)])
    return client


def test_an_item_without_a_row_ranks_by_its_users_not_its_events(client):
    found = client.top("item", {"user": "stranger"}, 1000)
    scores = dict(zip(found.ids, found.scores, strict=True))
    assert len(scores) == len(found.ids) == client.status().shape[1] + 3
    assert scores["kettle"] > scores["spam"] == pytest.approx(scores["rope"])
    assert (np.diff(found.scores) <= 0).all()
    assert "kettle" in client.top("item", {"user": "stranger"}).ids


def test_filters_hold_for_it(client):
    def listed(user, **options):
        return {"kettle", "spam", "rope"} & set(
            client.top("item", {"user": user}, 99, **options).ids
        )

    assert listed("cook3") == {"kettle", "spam", "rope"}
    assert listed("cook3", exclude_seen=True, recent=["rope"]) == {"spam"}
    assert "kettle" in listed("cook3", exclude_seen=True, seen_with={"city": "city1"})
    assert "kettle" not in listed("cook3", exclude_seen=True, seen_with={"city": "city0"})
    assert listed("cook3", deny=iter([" kettle", "spam"])) == {"rope"}
    assert client.top("item", {"user": "cook3"}, allow=iter(["rope", "unheard of"])).ids == ["rope"]
    only = {"allow": ["kettle", "rope"], "exclude_seen": True}
    assert client.top("item", {"user": "cook3"}, 1, **only).ids == ["rope"]


@pytest.mark.parametrize("k", [3, 10, 1000])
def test_top_each_lists_it_as_top_does(client, k):
    users = ["cook3", "cook19", "hiker1", "stranger"]
    each = client.top_each("item", "user", users, k, exclude_seen=True)
    for user, ids, scores in zip(users, each.ids, each.scores, strict=True):
        single = client.top("item", {"user": user}, k, exclude_seen=True)
        assert list(filter(None, ids)) == single.ids
        assert scores[: len(single.ids)] == pytest.approx(single.scores, abs=1e-4)


def test_it_is_listed_once_when_it_has_got_a_row(client):
    events, today = client._source.view().open_events, shop_rows([14])[0] | {"item": "kettle"}
    client.top("item", {"user": "stranger"})
    later = Client.from_state(learn(CONFIG, [*shop_rows(range(14)), today]))
    later._source.view().open_events = events
    assert later.top("item", {"user": "stranger"}, 1000).ids.count("kettle") == 1
