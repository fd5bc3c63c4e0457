"""Whether the blend finds what a stream holds, on streams made to hold one thing each."""

import numpy as np
import pytest

from support.shop import learn, shop_config
from tensortide import Client
from tensortide.ranking.learner import RankingLearner
from tensortide.state import State
from tensortide.state.schema.ranking import side_keys
from tensortide.tensor.entries import gather_entries

USERS, ITEMS, STEPS = 120, 90, 12
CHEAP = {"solver": "dtd", "loss": "gaussian", "rank": 2, "max_iters": 1}


def client_of(rows, **events):
    return Client.from_state(learn(shop_config(model=CHEAP, window="1", **events), rows))


def stream(draw, steps=range(STEPS), users=USERS):
    """`draw(rng, user, step)` gives the other fields of an event."""
    rng = np.random.default_rng(0)
    return [
        {"user": user, "day": step, **draw(rng, user, step)}
        for step in steps
        for user in rng.integers(users, size=2 * USERS).tolist()
    ]


def item_of(rng, group):
    return int(3 * rng.integers(ITEMS // 3) + group % 3)


def share_in_group(client, groups, **options):
    found = client.top_each("item", "user", range(USERS), 3, exclude_seen=True, **options)
    return np.mean(found.ids.astype(int) % 3 == np.reshape(groups, (-1, 1)) % 3)


def test_an_idle_user_keeps_their_taste():
    def draw(rng, user, step):
        return {"item": item_of(rng, user)}

    rows = stream(draw) + stream(draw, range(5000, 5006), users=USERS // 2)
    assert share_in_group(client_of(rows), range(USERS)) > 0.95


def test_a_changed_taste_is_followed():
    def group(user, step):
        return user + (step >= 4 + user // 3)

    rows = stream(lambda rng, user, step: {"item": item_of(rng, group(user, step))}, range(24))
    # Each of these had the old taste for more than twice as long as the new.
    changed = np.arange(42, 54)
    found = client_of(rows).top_each("item", "user", changed, 3, exclude_seen=True)
    assert np.mean(found.ids.astype(int) % 3 == (changed[:, None] + 1) % 3) > 0.7


def test_a_new_user_gets_what_is_rising():
    rows = stream(lambda rng, user, step: {"item": int(step + 3 * rng.random() ** 0.5)})
    ranking = client_of(rows).top("item", {"user": "nobody"}, 2)
    assert set(ranking.ids) == {str(STEPS), str(STEPS + 1)}


@pytest.mark.parametrize("repeats", [True, False])
def test_own_items_are_listed_only_if_they_recur(repeats):
    def draw(rng, user, step):
        return {"item": (user + int(rng.integers(3) if repeats else 7 * step)) % ITEMS}

    rows = stream(draw)
    own = {(str(row["user"]), str(row["item"])) for row in rows}
    found = client_of(rows).top_each("item", "user", k=3)
    listed = [(user, id) for user, ids in zip(found.given, found.ids, strict=True) for id in ids]
    assert np.mean([pair in own for pair in listed]) == pytest.approx(float(repeats), abs=0.05)


@pytest.mark.parametrize("seen", [None, ["user", "item"]])
def test_a_context_counts_if_it_matters(seen):
    def draw(rng, user, step):
        group = user if rng.random() < 0.5 else int(rng.integers(3))
        return {"item": item_of(rng, group), "shelf": group % 3, "noise": int(rng.integers(3))}

    client = client_of(stream(draw), modes=["user", "item", "shelf", "noise"], seen=seen)
    assert share_in_group(client, [1] * USERS, given={"shelf": 1}) > 0.7
    plain = share_in_group(client, range(USERS))
    assert share_in_group(client, range(USERS), given={"noise": 1}) > plain - 0.05


def test_values_tell_which_items_show_a_taste():
    """Each user first rates items of all groups, highly only their own, and then takes those."""
    rng, rows = np.random.default_rng(0), []
    for user in range(30 * STEPS):
        for group in rng.integers(3, size=9).tolist():
            stars = 5.0 if group == user % 3 else 1.0
            rows.append(
                {"user": user, "day": user // 30, "item": item_of(rng, group), "stars": stars}
            )
        later = {"user": user, "day": user // 30 + 1, "stars": 5.0}
        rows += [{**later, "item": item_of(rng, user)} for _ in range(9 * (later["day"] < STEPS))]
    latest = np.arange(30 * STEPS - 30, 30 * STEPS)
    client = client_of(rows, value="stars", missing="zero")
    found = client.top_each("item", "user", latest, 3, exclude_seen=True)
    assert np.mean(found.ids.astype(int) % 3 == latest[:, None] % 3) > 0.7


def test_windows_of_a_few_cells_are_solved_together():
    """An item that came in a window too small to be solved at once gets its vector later."""
    learner = RankingLearner(state := State(), [0, 1], 0)

    def learn_cells(step, users, items):
        coords = np.column_stack([users, items, np.full(len(users), step)])
        learner.learn(gather_entries(coords, np.ones(len(users)), "sum", "f4"), np.array([step]))
        return side_keys(1, 0).vectors.get(state).data

    users, items = np.random.default_rng(0).integers(ITEMS, size=(2, 5000))
    learn_cells(0, users, items)
    assert not learn_cells(1, [0, 1], [ITEMS, ITEMS])[ITEMS].any()
    assert learn_cells(2, users[:99], items[:99])[ITEMS].any()


def test_a_large_window_solves_its_light_users_too():
    """Those with the most cells have had nearly everything, and say little about the items."""
    coords = np.random.default_rng(0).integers([8000, 500, 1], size=(160_000, 3))
    entries = gather_entries(coords, np.ones(len(coords)), "sum", "f4")
    RankingLearner(state := State(), [0, 1], 0).learn(entries, np.array([0]))
    assert side_keys(0, 1).vectors.get(state).data.any(axis=1).all()


def test_a_new_user_gets_what_new_users_take():
    rows = stream(lambda rng, user, step: {"item": int(ITEMS * rng.random() ** 3)})
    rows += [
        {"user": USERS + 20 * step + n, "day": step, "item": ITEMS - 1 - n % 2}
        for step in range(STEPS)
        for n in range(20)
    ]
    client = client_of(rows)
    assert set(client.top("item", {"user": "nobody"}, 2).ids) == {str(ITEMS - 1), str(ITEMS - 2)}


def test_of_two_items_had_once_the_one_that_others_return_to_comes_first():
    """Even items are taken again and again by a few users, and odd ones once by many."""
    rng, rows = np.random.default_rng(0), []
    for user in range(40 * STEPS):
        day, (even, *odd) = user // 40, 2 * rng.choice(ITEMS // 6, 5, replace=False)
        rows += [{"user": user, "day": day, "item": int(item) + 1} for item in odd]
        days = range(day, min(day + 4, STEPS))
        rows += [{"user": user, "day": later, "item": int(even)} for later in days]
    found = client_of(rows).top_each("item", "user", range(40 * STEPS - 40, 40 * STEPS), 1)
    assert np.mean(found.ids.astype(int) % 2 == 0) > 0.9
