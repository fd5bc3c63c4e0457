import numpy as np
import pytest

from support.shop import learn, shop_config, shop_rows
from tensortide import Client
from tensortide.errors import InputError
from tensortide.query import neighbours
from tensortide.ranking.seen import Partners, SeenRecorder
from tensortide.state import State

ROWS = shop_rows(range(10))


def seen_with(mode, id, wanted):
    return {row[wanted] for row in ROWS if row[mode] == id}


def test_the_record_holds_each_pair_once_and_levels_off():
    rng, state, pairs = np.random.default_rng(0), State(), set()
    recorder = SeenRecorder(state, [0, 1])
    table = state.tables["seen/0-1"]
    partners, rows = Partners(table, column=1), (np.arange(200) * 10**6, np.arange(100))
    for window in range(150):
        cells = rng.integers([200, 100], size=(rng.choice([1, 300, 8000]), 2))
        recorder.record(rows, cells)
        pairs |= {(user * 10**6, item) for user, item in cells.tolist()}
        assert table.size == len(pairs)
        partners.catch_up(100)
        _, places = partners.latest(np.array([7]), most=5)
        assert sorted(places) == np.flatnonzero(table.data[:, 1] == 7)[-5:].tolist()
        if window % 20 == 0:
            recorder = SeenRecorder(state, [0, 1])
    assert set(map(tuple, table.data.tolist())) == pairs
    assert partners.counts.tolist() == [200] * 100


@pytest.mark.parametrize(
    ("mode", "id", "ranked"), [("user", "cook1", "item"), ("item", "pan3", "user")]
)
@pytest.mark.parametrize("more", [{}, {"day": "2024-01-02"}])
def test_top_leaves_out_exactly_what_was_seen(mode, id, ranked, more):
    client = Client.from_state(learn(shop_config(), ROWS))
    ranking = client.top(ranked, {mode: id, **more}, 1000, exclude_seen=True)
    assert sorted(ranking.ids) == sorted(
        {row[ranked] for row in ROWS} - seen_with(mode, id, ranked)
    )
    assert (np.diff(ranking.scores) <= 0).all()
    assert ranking.measure == ("predicted" if more else "share")


def test_first_meetings_follow_those_of_similar_ids():
    def meet(day, users, item):
        return [{"user": user, "item": item, "day": f"2024-01-{day:02}"} for user in users]

    cooks, hikers = [f"cook{n}" for n in range(6)], [f"hiker{n}" for n in range(30)]
    rows = meet(1, cooks, "pan") + meet(1, hikers, "boot") + meet(2, cooks[1:], "old pot")
    rows += meet(3, hikers, "tent") + meet(4, cooks[1:], "new pot") + meet(4, hikers[:20], "map")
    client = Client.from_state(learn(shop_config(), rows))

    def best(user, **options):
        return client.top("item", {"user": user}, 2, exclude_seen=True, **options)

    assert best("cook0").ids[0] == "new pot"
    assert best("cook0", deny=["new pot", "map"]).ids == ["old pot", "tent"]
    assert best("cook0", allow=["map", "pan", "old pot"], deny=["old pot"]).ids == ["map"]
    assert (best("nobody").ids[0], best("nobody").unknown) == ("map", ["user"])


def test_with_several_given_ids_the_caller_says_whose():
    client = Client.from_state(learn(shop_config(modes=["city", "user", "item"]), ROWS))
    given = {"city": "city0", "user": "cook1"}
    with pytest.raises(InputError, match="city or user"):
        client.top("item", given, exclude_seen=True)
    ranking = client.top("item", given, 1000, exclude_seen="user")
    assert {row["item"] for row in ROWS} - set(ranking.ids) == seen_with("user", "cook1", "item")


def test_the_record_can_be_turned_off_but_not_changed_later():
    state = learn(shop_config(seen=[]), ROWS)
    with pytest.raises(InputError, match=r"`seen` in \[events\]"):
        Client.from_state(state).top("item", {"user": "cook1"}, exclude_seen=True)
    with pytest.raises(InputError, match="seen is"):
        learn(shop_config(), ROWS, state)


def test_predictions_order_what_the_record_does_not_reach(monkeypatch):
    monkeypatch.setattr(neighbours, "_PAIRS_IN_TREND", 3)
    client = Client.from_state(learn(shop_config(), ROWS))
    ranking = client.top("item", {"user": "nobody"}, 10, exclude_seen=True)
    reached = [id for id, share in zip(ranking.ids, ranking.scores, strict=True) if share]
    rest = client.top("item", {"user": "nobody"}, 10 - len(reached), deny=reached)
    assert 0 < len(reached) <= 3
    assert ranking.ids == reached + rest.ids
