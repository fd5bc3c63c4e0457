"""Over HTTP, wherever the parts are held, the answers are those of Client."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.serving import Api, serving
from support.stored_models import load_fixture
from tensortide import Client, StreamingCP
from tensortide.config.connections import RedisConfig
from tensortide.query.held_parts import HeldWhole
from tensortide.store import remote_reader
from tensortide.store.redis_store import RedisStore
from tensortide_services.server import questions
from tensortide_services.server.origins import FileOrigin, RedisOrigin
from tensortide_services.server.questions import QUESTIONS, encode

COOK = {"user": "cook1"}
CASES = [
    ("top", {"mode": "item", "given": COOK}),
    ("top", {"mode": 1, "given": {"user": " cook1 "}, "exclude_seen": True, "k": 3}),
    ("top", {"mode": "item", "given": {"user": "nobody"}, "recent": ["boot1"]}),
    ("top", {"mode": "item", "given": COOK | {"city": "city1"}, "deny": ["pan0"]}),
    ("top", {"mode": "item", "given": COOK, "exclude_seen": True, "seen_with": {"city": "city1"}}),
    ("top", {"mode": "item", "given": COOK, "by": "predict", "exclude_seen": True}),
    ("top", {"mode": "item"}),
    ("top_each", {"mode": "item", "for_each": "user", "ids": ["cook1", "nobody", "hiker2"]}),
    ("similar", {"mode": "item", "id": "pan1"}),
    ("vectors", {"mode": "item", "for_each": "user", "ids": ["cook1"]}),
    ("predict", {"cells": {"user": ["cook1", "hiker2"], "item": "pan0"}, "interval": 0.9}),
    ("rows", {"mode": "user", "ids": ["hiker2", "cook1", "hiker2"]}),
    ("anomalies", {"k": 2}),
    ("anomalies", {"since": "2024-01-20", "ids": {"user": "cook1"}}),
    ("incidents", {"ids": {"item": ["boot7"]}}),
    ("status", {}),
    # The rest read something of every user.
    ("score", {"frame": [COOK | {"item": "boot3", "city": "city1", "day": "2024-01-29"}]}),
    ("predict", {"cells": {"item": "pan0"}}),
    ("top", {"mode": "user", "given": {"item": "pan1"}}),
    ("top_each", {"mode": "item", "for_each": "user", "k": 2}),
    ("similar", {"mode": "user", "id": "cook1"}),
    ("score", {"frame": [COOK | {"item": "pan1", "city": "city1", "day": "2024-01-29"}] * 40}),
    (
        "score",
        {"frame": {"user": ["new"], "item": ["pan1"], "city": [None], "day": ["2024-01-29"]}},
    ),
    ("components", {"k": 2}),
    ("factor", {"mode": "user"}),
]


def rounded(value):
    """So that `pytest.approx` can compare what is nested."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return pytest.approx(value, rel=1e-4, abs=1e-4) if isinstance(value, float) else value


def expected(state, question, arguments):
    result = getattr(Client.from_state(state), question)(**arguments)
    return rounded(fields(json.loads(encode(QUESTIONS[question].as_answer(result, None)))))


def fields(answer):
    return {key: value for key, value in answer.items() if key not in ("snapshot", "version")}


def test_every_question_of_client_is_served_and_tried_here():
    public = {name for name in vars(Client) if not name.startswith(("_", "from_", "close"))}
    assert set(QUESTIONS) == public == {question for question, _ in CASES}


def test_answers_are_those_of_client(any_api, state):
    for question, arguments in CASES:
        answer = any_api.ask(question, **arguments)
        assert fields(answer) == expected(state, question, arguments), (question, arguments)
        assert not answer["snapshot"]["stale"] and not answer["snapshot"]["without_history"]


def test_like_requests_in_a_batch_get_what_each_gets_alone(any_api, state):
    tops = [
        {"mode": "item", "given": {mode: id}, "k": 60, "exclude_seen": unseen, "by": by}
        for mode, id in [("user", "cook1"), ("user", "hiker2"), ("user", 7), ("user", "cook1")]
        for unseen in (False, True)
        for by in ("blend", "predict")
    ]
    tops += [
        {"mode": "item", "given": {"user": user}, "k": k, "deny": deny, "by": by}
        for user, k, deny in [("cook1", 2, ["pan0", " pan1", 5]), ("cook2", 7, []), ("x", 1, [])]
        for by in ("blend", "predict")
    ]
    tops += [{"mode": "item", "given": {"city": id}} for id in ("city0", "city1", "none")]
    tops += [{"mode": "item", "given": {"day": day}} for day in ("2024-01-05", "2024-01-06")]
    asked = [{"question": "top", **top} for top in tops]
    *answers, wrong = any_api.ask("batch", questions=[*asked, asked[0] | {"mode": "x"}])["answers"]
    assert list(map(fields, answers)) == [expected(state, "top", top) for top in tops]
    assert (wrong["status"], wrong["field"]) == (422, "mode")


def test_many_ids_are_fetched_and_encoded_in_pieces(api, state, monkeypatch):
    monkeypatch.setattr(remote_reader, "_AT_ONCE", 7)
    monkeypatch.setattr(questions, "_VALUES_AT_ONCE", 7)
    users = ["nobody", *state.ids[0]]
    for question, arguments in [
        ("top_each", {"mode": "item", "for_each": "user", "ids": users}),
        ("top_each", {"mode": "item", "for_each": "user"}),
        ("rows", {"mode": "user", "ids": users[1:]}),
    ]:
        assert fields(api.ask(question, **arguments)) == expected(state, question, arguments)


@pytest.mark.parametrize("family", ["completion", "bernoulli", "dtd"])
def test_other_kinds_of_model_answer_alike_with_their_users_in_redis(family, redis_url, name):
    store = RedisStore(RedisConfig(redis_url), name)
    load_fixture(store.connection, family)
    state = store.claim()
    with serving(RedisOrigin(RedisConfig(redis_url), name, 30, HeldWhole(10, 0))) as api:
        for question, arguments in [
            ("top", {"mode": "item", "given": COOK, "exclude_seen": True}),
            ("top", {"mode": "item", "given": COOK, "by": "predict"}),
            ("predict", {"cells": {"user": ["cook1", "nobody"], "item": "pan0"}}),
            ("similar", {"mode": "item", "id": "pan0", "by": "predict"}),
            ("incidents", {}),
        ]:
            assert fields(api.ask(question, **arguments)) == expected(state, question, arguments)


def test_a_model_of_indices_is_served(tmp_path):
    model = StreamingCP(rank=4, loss="poisson").partial_fit([[0, 0, 0], [2, 1, 1]], [1, 5])
    model.save(tmp_path / "indices.npz")
    with serving(FileOrigin(tmp_path / "indices.npz")) as api:
        assert api.ask("top", mode=1, given={"0": 2}, k=1)["ids"] == ["1"]
        assert api.get("/").ok and api.get("/id?mode=0&id=2").ok
        assert api.post("score", json={"frame": []}).json()["field"] == "frame"


def test_concurrent_requests_each_get_their_own_answer(api, state):
    def top(user):
        return fields(Api(api.url).ask("top", mode="item", given={"user": user}))

    users = state.ids[0]
    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(top, users))
    assert answers == [expected(state, "top", {"mode": 1, "given": {"user": u}}) for u in users]
