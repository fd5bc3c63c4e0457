from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from functools import partial

import msgspec
import numpy as np
import polars as pl
import pytest
from redis.connection import AbstractConnection

from support.shop import learn, shop_config, shop_rows
from tensortide import Client, StreamingCP
from tensortide.core.conversions import to_pyttb, to_tensorly
from tensortide.errors import InputError, StoreError, UnknownIdError
from tensortide.state.decomposition import Decomposition
from tensortide.store.redis_store import RedisStore
from tensortide.stream import Stream

ROWS = shop_rows(range(33))
FRIDAY = "2024-02-02"


@pytest.fixture(scope="module")
def state():
    return learn(shop_config(), ROWS)


@pytest.fixture(scope="module")
def client(state):
    return Client.from_state(state)


@pytest.fixture(scope="module")
def tensor(state):
    return np.einsum("ir,jr,kr->ijk", *(f.astype(float) for f in Decomposition(state).factors))


@pytest.fixture
def store(redis_url, name):
    store = RedisStore(shop_config(url=redis_url).redis, name)
    store.claim()
    return store


def answers(client):
    found = [
        msgspec.structs.replace(client.status(), version=None),
        client.rows("item", ["pan1", "boot0", "pan1"]),
        client.factor("day"),
        client.predict({"user": ["cook1", "nobody"], "item": "pan0"}),
        client.top("item", {"user": "cook1"}),
        client.top("item", {"user": "cook1"}, exclude_seen=True),
        client.similar("item", "pan0"),
        client.components(),
        client.anomalies(),
    ]
    return msgspec.to_builtins(found, enc_hook=np.ndarray.tolist)


@pytest.mark.parametrize("model", [{}, {"loss": "gaussian", "solver": "dtd", "dtype": "float64"}])
def test_a_warm_client_of_redis_answers_as_one_of_the_state(store, redis_url, name, model):
    served = Client(redis_url, name)

    def compare(state):
        store.commit(state)
        if state.meta["batches"] % 4 == 0:
            assert answers(served) == answers(Client.from_state(state))

    learn(shop_config(model=model, retention=10), ROWS, after_window=compare)
    assert served.status().version == 33


def test_a_look_up_and_a_warm_query_take_one_round_trip(store, redis_url, name, monkeypatch):
    learn(shop_config(), shop_rows(range(3)), after_window=store.commit)
    served, sent, send = Client(redis_url, name), [], AbstractConnection.send_packed_command
    served.rows("user", "cook1")
    monkeypatch.setattr(
        AbstractConnection, "send_packed_command", lambda *a, **k: sent.append(1) or send(*a, **k)
    )
    served.rows("item", ["pan0", "boot0"])
    assert len(sent) == 1
    served.top("item")
    sent.clear()
    served.top("item", {"user": "cook1"})
    assert len(sent) == 1


def test_threads_share_a_client_while_the_model_moves(store, redis_url, name):
    state = learn(shop_config(), shop_rows(range(3)), after_window=store.commit)
    served = Client(redis_url, name)
    with ThreadPoolExecutor(4) as pool:
        writing = pool.submit(learn, shop_config(), shop_rows(range(3, 20)), state, store.commit)
        found = list(pool.map(lambda _: served.top("item", {"user": "cook1"}, 1).ids, range(100)))
        writing.result()
    assert all(len(ids) == 1 for ids in found)
    assert answers(served) == answers(Client.from_state(state))


def test_a_model_that_is_absent_or_empty(store, redis_url, name):
    served = Client(redis_url, name)
    questions = [served.components, lambda: served.rows("user", "cook1")]
    for ask in (served.status, *questions):
        with pytest.raises(StoreError, match="holds no model named"):
            ask()
    store.commit(Stream(shop_config()).state)
    assert (served.status().shape, served.status().latest_window) == ([0, 0, 0], None)
    for ask in questions:
        with pytest.raises(InputError, match="no data yet"):
            ask()


def test_unknown_ids_and_modes_are_named(store, redis_url, name):
    state = learn(shop_config(), shop_rows([0]), after_window=store.commit)
    for client in (Client(redis_url, name), Client.from_state(state)):
        with pytest.raises(UnknownIdError, match=r"not seen the item '7', 'x'$"):
            client.rows("item", [7, "pan0", "x"])
        with pytest.raises(UnknownIdError, match="the day '2020-01-01'"):
            client.rows("day", "2020-01-01")
        with pytest.raises(UnknownIdError, match="the user 'x'"):
            client.similar("user", "x")
        for mode in ("shop", 3, -1):
            with pytest.raises(InputError, match="the model has user, item, day"):
                client.rows(mode, "x")
        assert client.rows(0, []).shape == (0, 4)


def test_predictions_are_cells_and_sums_of_the_tensor(client, state, tensor):
    users, items = state.ids
    cells = {"user": pl.Series(users[:5]), "item": np.array(items[:5]), "day": FRIDAY}
    prediction = client.predict(cells)
    np.testing.assert_allclose(prediction.values, tensor[range(5), range(5), -1], rtol=1e-5)
    assert prediction.unknown == {}
    by_item = client.predict({"item": items, "day": FRIDAY}).values
    np.testing.assert_allclose(by_item, tensor[..., -1].sum(axis=0), rtol=1e-5)
    assert client.predict({"user": [], "item": "pan0"}).values.shape == (0,)


def test_every_spelling_of_a_time_finds_its_window(client, tensor):
    moment = datetime(2024, 1, 3, 15, tzinfo=UTC)
    times = [moment, date(2024, 1, 3), "2024-01-03T23:59:59Z", moment.timestamp()]
    numpy_times = np.array(["2024-01-03T10:00"], "datetime64[ns]")
    for column in (times, numpy_times, 20240103, "3 Jan 2024"):
        values = client.predict({"day": column}).values
        np.testing.assert_allclose(values, tensor[..., 2].sum(), rtol=1e-5)


def test_a_fallback_is_labelled(client, state, tensor):
    cells = {"user": ["x", "cook1"], "item": "pan0", "day": [FRIDAY, "2001-01-01"]}
    prediction = client.predict(cells)
    assert {mode: mask.tolist() for mode, mask in prediction.unknown.items()} == {
        "user": [True, False],
        "day": [False, True],
    }
    mean_user = tensor[:, state.ids[1].index("pan0"), -1].mean()
    assert prediction.values[0] == pytest.approx(mean_user, rel=1e-5)
    assert prediction.values[1] > 0
    assert client.top("item", {"user": "x"}).unknown == ["user"]


def test_now_follows_the_weekly_cycle(client):
    assert client.status().latest_window == FRIDAY
    assert client.top("item", k=1, given={"day": FRIDAY}, by="predict").ids == ["pan0"]
    assert client.top("item", k=1, by="predict").ids == ["boot0"]
    assert client.top("item", {"day": "2024-02-05"}, k=1).ids == ["pan0"]


def test_ratings_fall_back_to_what_is_known():
    client = Client.from_state(learn(shop_config(value="stars", missing="unknown"), ROWS))
    cells = {"user": ["cook1", "hiker1", "x", "x"], "item": ["x", "x", "pan0", "x"]}
    cook, hiker, pan, nobody = client.predict(cells).values
    assert 1 < hiker < nobody < cook < 5
    assert nobody < pan < 5
    assert client.top("item", {"user": "cook1"}, exclude_seen=True).measure == "score"
    assert all(id.startswith("pan") for id in client.similar("item", "pan0", 3).ids)


def test_top_is_the_order_of_predictions(client, state):
    items, given = state.ids[1], {"user": "hiker3"}
    values = client.predict({**given, "item": items}).values
    best = [items[row] for row in np.argsort(-values)]
    top = partial(client.top, "item", given, by="predict")
    ranking = top(5)
    assert ranking.ids == best[:5]
    np.testing.assert_allclose(ranking.scores, np.sort(values)[:-6:-1], rtol=1e-5)
    assert top(3, deny=[best[1], "x"]).ids == [best[0], *best[2:4]]
    allow = [best[9], best[2], best[4], best[2], "x"]
    assert top(allow=allow, deny=best[4]).ids == [best[2], best[9]]
    assert top(allow=[]).ids == []
    assert len(top(1000).ids) == len(items)


def test_similar_is_the_cosine_of_predicted_slices(client, state, tensor):
    slices = tensor.transpose(1, 0, 2).reshape(tensor.shape[1], -1)
    slices /= np.linalg.norm(slices, axis=1, keepdims=True)
    items = state.ids[1]
    ranking = client.similar("item", "boot1", len(items), by="predict")
    assert sorted(ranking.ids) == sorted(set(items) - {"boot1"})
    cosines = slices[[items.index(id) for id in ranking.ids]] @ slices[items.index("boot1")]
    np.testing.assert_allclose(ranking.scores, cosines, atol=1e-4)
    assert (np.diff(ranking.scores) <= 0).all()
    assert all(id.startswith("boot") for id in ranking.ids[:5])


@pytest.mark.parametrize("model", [{}, {"loss": "gaussian", "solver": "dtd"}])
def test_components_add_up_to_the_model(model):
    late = shop_rows([2])
    state = learn(shop_config(model=model), shop_rows([0, 1, *range(3, 14)]))
    client = Client.from_state(learn(shop_config(model=model), late, state))
    found = client.components(k=1000)
    assert found.windows == [f"2024-01-{day:02}" for day in range(1, 15)]
    weights = [component.weight for component in found.components]
    assert weights == sorted(weights, reverse=True)
    assert all(c.top["item"][0][1] > 0 for c in found.components)
    series = sum(
        dict(c.top["user"]).get("cook1", 0) * dict(c.top["item"]).get("pan0", 0) * c.profile
        for c in found.components
    )
    predicted = client.predict({"user": "cook1", "item": "pan0", "day": found.windows}).values
    np.testing.assert_allclose(series, predicted, rtol=1e-4, atol=1e-5)
    if not model:
        assert sum(weights) == pytest.approx(14 * 70, rel=0.05)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda c: c.predict({"user": [1, 2], "item": [1, 2, 3]}), "different lengths"),
        (lambda c: c.predict({"user": None}), "a string or a number, not None"),
        (lambda c: c.predict({"user": [None]}), "not None"),
        (lambda c: c.predict({"day": "soon"}), "'soon' is not an ISO 8601 time"),
        (lambda c: c.predict({"day": "03/01/2024"}), "is not an ISO 8601 time"),
        (lambda c: c.top("day"), "is the time mode"),
        (lambda c: c.top("item", {"item": "pan0"}), "cannot be given too"),
        (lambda c: c.top("item", {"user": ["a", "b"]}), "one id for each"),
        (lambda c: c.top("item", "cook1"), "give ids by mode"),
        (lambda c: c.top("item", k=2.5), "a whole number"),
        (lambda c: c.top("item", k=0), "at least 1"),
        (lambda c: c.anomalies(k=-1), "at least 1"),
        (lambda c: c.top("item", exclude_seen=True), "give the id that has seen them"),
    ],
)
def test_bad_questions_get_clear_errors(client, ask, message):
    with pytest.raises(InputError, match=message):
        ask(client)


def test_a_model_fitted_to_indices_answers_by_them(tmp_path):
    coords = np.random.default_rng(0).integers(6, size=(200, 3))
    model = StreamingCP(rank=4, loss="poisson").partial_fit(coords, np.ones(200))
    model.save(tmp_path / "model.npz")
    client = Client.from_file(tmp_path / "model.npz")
    assert client.status().shape == [6, 6, 6]
    predicted = client.predict(dict(enumerate(coords.T))).values
    np.testing.assert_allclose(predicted, model.predict(coords), rtol=1e-5)
    assert sorted(client.top("1", {"0": 3}).ids) == list("012345")
    assert client.top("1", {"0": 6}).unknown == ["0"]
    assert client.anomalies() == []


def test_other_libraries_get_the_same_tensor(state, tensor):
    factors = Decomposition(state).factors
    np.testing.assert_allclose(to_pyttb(factors).full().data, tensor, atol=1e-5)
    np.testing.assert_allclose(to_tensorly(factors).to_tensor(), tensor, atol=1e-5)


def test_an_index_without_entries_is_an_unknown_id():
    coords = 2 * np.argwhere(np.ones((3, 3, 3)))
    model = StreamingCP(rank=4, missing="unknown").partial_fit(coords, np.full(27, -4.0))
    client = Client.from_state(model.state)
    cells = np.array([[1, 0, 0], [0, 0, 1]])
    prediction = client.predict(dict(enumerate(cells.T)))
    np.testing.assert_allclose(prediction.values, model.predict(cells), rtol=1e-5)
    assert list(prediction.unknown) == ["0", "2"]
    assert sorted(client.top("1", {"0": 2}).ids) == ["0", "2", "4"]
    assert sorted(client.similar("1", 2).ids) == ["0", "4"]


def test_a_clock_that_starts_at_zero_is_asked_in_seconds():
    rows = [{**row, "day": 1000 * number} for number, row in enumerate(shop_rows([0]))]
    client = Client.from_state(learn(shop_config(window="6h"), rows))
    for seconds in (2015, 45_000):
        assert client.rows("day", seconds).shape == (1, 4)


def test_an_id_that_no_component_covers_gets_the_usual_order():
    cells, values = [[0, 0, 0], [0, 1, 0], [0, 2, 0], [1, 0, 0]], [1, 3, 2, 0]
    client = Client.from_state(StreamingCP(rank=4).partial_fit(cells, values).state)
    ranking = client.top("1", {"0": 1})
    assert (ranking.ids, ranking.scores.tolist()) == (["1", "2", "0"], [0, 0, 0])


def test_a_model_keeps_a_time_row_to_answer_from():
    with pytest.raises(InputError, match="at least 1"):
        StreamingCP().retain(0)
