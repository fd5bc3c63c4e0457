import numpy as np
import polars as pl
import pytest

from support.shop import learn, shop_config, shop_rows
from support.stored_models import DAYS, FAMILIES, FOLDER
from tensortide import Client
from tensortide.errors import InputError
from tensortide.store.model_file import save_model

ROWS = shop_rows(range(10))
COOK = {"user": "cook1"}


def seen(wanted, rows=ROWS, **given):
    return {row[wanted] for row in rows if given.items() <= row.items()}


@pytest.fixture(scope="module")
def state():
    return learn(shop_config(modes=["city", "user", "item"]), ROWS)


@pytest.fixture(scope="module")
def client(state):
    return Client.from_state(state)


@pytest.mark.parametrize(("given", "ranked"), [(COOK, "item"), ({"item": "pan3"}, "user")])
@pytest.mark.parametrize("time", [{}, {"day": "2024-01-02"}])
def test_top_leaves_out_exactly_what_was_seen(client, given, ranked, time):
    ranking = client.top(ranked, given | time, 1000, exclude_seen=True)
    assert sorted(ranking.ids) == sorted(seen(ranked) - seen(ranked, **given))
    assert (np.diff(ranking.scores) <= 0).all()
    assert ranking.measure == ("predicted" if time else "score")


@pytest.mark.parametrize("by", ["blend", "predict"])
def test_seen_can_be_limited_to_ids_of_a_third_mode(client, by):
    def left_out(cities):
        options = {"exclude_seen": True, "seen_with": {"city": cities}, "by": by}
        return seen("item") - set(client.top("item", COOK, 1000, **options).ids)

    first, second = (seen("item", city=city, **COOK) for city in ("city0", "city1"))
    assert left_out("city0") == first != seen("item", **COOK)
    assert left_out(["city0", "city1", "nowhere"]) == first | second
    assert left_out("nowhere") == set()


def test_with_several_given_ids_the_caller_says_whose(client):
    given = {"city": "city0", **COOK}
    with pytest.raises(InputError, match="city or user"):
        client.top("item", given, exclude_seen=True)
    for mode, id in given.items():
        ranking = client.top("item", given, 1000, exclude_seen=mode)
        assert seen("item") - set(ranking.ids) == seen("item", **{mode: id})


def test_allow_and_deny_only_filter(client):
    best = client.top("item", COOK, 1000).ids
    assert sorted(best) == sorted(seen("item"))
    assert client.top("item", COOK, 3, deny=[best[1], "x"]).ids == [best[0], *best[2:4]]
    allow = [best[40], best[2], best[4], best[2], "x"]
    assert client.top("item", COOK, allow=allow, deny=best[4]).ids == [best[2], best[40]]
    assert client.top("item", COOK, allow=[]).ids == []


@pytest.mark.parametrize("day", ["2024-01-10", "2024-01-11", "2025-01-01"])
def test_giving_now_or_a_later_time_changes_nothing(client, day):
    assert client.top("item", {**COOK, "day": day}).ids == client.top("item", COOK).ids


def test_recent_items_count_as_history(client):
    for item, kind in ("pan1", "pan"), ("boot1", "boot"):
        ranking = client.top("item", {"user": "x"}, 1, recent=[item, "y"], exclude_seen=True)
        assert ranking.unknown == ["user"]
        assert all(id.startswith(kind) and id != item for id in ranking.ids)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"exclude_seen": True, "deny": ["pan0"], "allow": [f"pan{n}" for n in range(9)]},
        {"exclude_seen": True, "seen_with": {"city": "city0"}},
        {"exclude_seen": True, "by": "predict"},
        {"given": {"city": "city1"}},
    ],
)
def test_top_each_is_top_for_each(client, options):
    users, options = ["cook1", "x", "hiker2", "cook1"], dict(options)
    given = options.pop("given", {})
    found = client.top_each("item", "user", users, 8, given=given, **options)
    assert found.unknown.tolist() == [False, True, False, False]
    for user, ids, scores in zip(found.given, found.ids, found.scores, strict=True):
        one = client.top("item", {"user": user, **given}, 8, **options)
        assert ids.tolist() == one.ids + [None] * (8 - len(one.ids))
        np.testing.assert_allclose(scores[: len(one.ids)], one.scores, atol=1e-4)
    assert set(client.top_each("item", "user").given) == seen("user")
    assert client.top_each("item", "user", []).ids.shape == (0, 10)


def test_inner_products_of_the_vectors_are_the_scores_of_new_items(client):
    found = client.vectors("item", "user", ["cook1", "x"])
    for user, scores in zip(found.given, found.queries @ found.vectors.T, strict=True):
        ranking = client.top("item", {"user": user}, 1000, exclude_seen=True)
        places = [found.ids.index(id) for id in ranking.ids]
        np.testing.assert_allclose(scores[places], ranking.scores, atol=1e-4)


def test_similar_items_share_their_users(client):
    ranking = client.similar("item", "boot1", 8, deny=["boot0"])
    assert all(id.startswith("boot") and id not in ("boot0", "boot1") for id in ranking.ids)
    assert (np.diff(ranking.scores) <= 0).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_of_format_1_ranks_from_its_seen_pairs(family):
    client, rows = Client.from_file(FOLDER / "format-1" / f"{family}.npz"), shop_rows(range(DAYS))
    for user, kind in ("cook1", "pan"), ("hiker2", "boot"):
        ranking = client.top("item", {"user": user}, 1000, exclude_seen=True)
        assert set(ranking.ids) == seen("item", rows) - seen("item", rows, user=user)
        assert all(id.startswith(kind) for id in ranking.ids[:3])


def test_the_histories_can_be_turned_off_but_not_changed_later():
    state = learn(shop_config(seen=[]), ROWS[:140])
    assert not [name for name in state.tables if name.startswith(("history/", "ranking/"))]
    assert Client.from_state(state).top("item", COOK).measure == "predicted"
    with pytest.raises(InputError, match=r"`seen` in \[events\]"):
        Client.from_state(state).top("item", COOK, exclude_seen=True)
    with pytest.raises(InputError, match="seen is"):
        learn(shop_config(), ROWS, state)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda c: c.top("item", by="magic"), '"blend" or "predict"'),
        (lambda c: c.top("item", COOK, seen_with={"city": "city0"}), "set that too"),
        (lambda c: c.top("item", COOK, exclude_seen=True, seen_with=COOK), "a third mode"),
        (lambda c: c.top("item", COOK, exclude_seen=True, seen_with="city0"), "ids of one mode"),
        (lambda c: c.top_each("item", "item"), "as well as for_each"),
        (lambda c: c.top_each("item", "user", given=COOK), "as well as for_each"),
        (lambda c: c.vectors("item", "item"), "two modes"),
    ],
)
def test_bad_questions_get_clear_errors(client, ask, message):
    with pytest.raises(InputError, match=message):
        ask(client)


def test_the_commands_write_rankings_and_vectors(client, state, cli, tmp_path):
    save_model(state, model := tmp_path / "model.npz")
    each = "item", "--for-each", "user", "--model", model, "--out"
    for name, read in ("top.csv", pl.read_csv), ("top.parquet", pl.read_parquet):
        cli("query", "top", *each, tmp_path / name, "-k", 3, "--exclude-seen")
        rows = read(tmp_path / name)
        assert (rows.columns, len(rows)) == (["user", "item", "rank", "score"], 3 * 40)
        best = client.top("item", COOK, 3, exclude_seen=True).ids
        assert rows.filter(user="cook1").sort("rank")["item"].to_list() == best
    cli("query", "vectors", *each, tmp_path / "vectors.parquet")
    items = pl.read_parquet(tmp_path / "vectors.parquet").filter(mode="item")
    np.testing.assert_array_equal(
        items["vector"].to_numpy(), client.vectors("item", "user").vectors
    )
