import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.specs.openapi.checks import positive_data_acceptance

from support.serving import Api, serving
from tensortide.errors import InputError
from tensortide_services.dev.process import wait_until
from tensortide_services.server.access import Access
from tensortide_services.server.origins import FileOrigin
from tensortide_services.server.questions import QUESTIONS

TOKEN = "0123456789abcdef"
TOP = {"mode": "item", "given": {"user": "cook1"}}


@pytest.mark.parametrize(
    ("question", "body", "status", "field"),
    [
        ("top", {}, 422, "mode"),
        ("top", [], 422, "body"),
        ("top", TOP | {"k": 0}, 422, "k"),
        ("top", TOP | {"k": 1001}, 422, "k"),
        ("top", TOP | {"kk": 1}, 422, "kk"),
        ("top", TOP | {"by": "luck"}, 422, "by"),
        ("top", TOP | {"mode": "day"}, 422, "mode"),
        ("top", TOP | {"deny": ["pan"] * 10_001}, 422, "deny"),
        ("top", TOP | {"deny": [True]}, 422, "deny[0]"),
        ("top", TOP | {"deny": [1e300]}, 422, "deny[0]"),
        ("top", TOP | {"given": {"usr": "a"}}, 422, "given"),
        ("top", TOP | {"given": {"user": None}}, 422, "given"),
        ("top", TOP | {"given": {"day": "soon"}}, 422, "given"),
        ("top", TOP | {"seen_with": {"city": "city0"}}, 422, "seen_with"),
        ("top", {"mode": "item", "exclude_seen": True}, 422, "exclude_seen"),
        ("top", TOP | {"exclude_seen": "true"}, 422, "exclude_seen"),
        ("top", TOP | {"deny": ["x" * 2**20]}, 413, "body"),
        ("top_each", {"mode": 1, "for_each": 1}, 422, "for_each"),
        ("top_each", {"mode": 1, "for_each": 0, "ids": ["a"] * 5000, "k": 50}, 422, "ids"),
        ("predict", {"cells": {"user": ["a", "b"], "item": ["a"] * 3}}, 422, "cells"),
        ("similar", {"mode": "item", "id": "nothing"}, 404, "id"),
        ("rows", {"mode": "user", "ids": ["nobody"]}, 404, "ids"),
        ("batch", {"questions": [{"question": "status"}] * 257}, 422, "questions"),
        ("batch", {"questions": [{"question": "close"}]}, 422, "questions[0].question"),
        ("batch", {"questions": [{"question": "top"}]}, 422, "questions[0].mode"),
        ("close", {}, 404, None),
    ],
)
def test_a_bad_request_is_told_its_field(api, question, body, status, field):
    reply = api.post(question, json=body)
    assert (reply.status_code, reply.json()["field"]) == (status, field), reply.text


@pytest.mark.parametrize("body", [b"", b"{", b'{"mode": "\xff"}', b'{"mode": "\\ud800"}'])
def test_a_body_that_is_no_json_is_refused(api, body):
    assert api.post("top", data=body).status_code == 400


def test_a_body_of_no_declared_length_is_limited_too(api):
    assert api.post("top", data=iter([b" " * 2**16] * 17)).status_code == 413


@pytest.mark.parametrize("question", [*QUESTIONS, "batch"])
def test_schemathesis_finds_nothing(api, question):
    document = api.get("/openapi.json").json()
    # Random names would hardly ever get past the check of modes.
    modes = {"enum": ["user", "item", "city", "day", "x"]}
    for name, schema in document["components"]["schemas"].items():
        for field, kind in schema.get("properties", {}).items():
            if name.endswith(("Request", "Question")) and field != "frame":
                for option in [kind, *kind.get("anyOf", ())]:
                    if option.get("type") == "object":
                        option["propertyNames"] = modes
                if field in ("mode", "for_each"):
                    schema["properties"][field] = modes
    operation = schemathesis.openapi.from_dict(document)[f"/v1/{question}"]["POST"]

    @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy())
    def check(case):
        # The schema cannot say which ids and times make sense together.
        case.call_and_validate(api.url, api.session, excluded_checks=[positive_data_acceptance])

    check()


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:80", 200),
        ("[::1]:8000", 200),
        ("Shop.test", 200),
        ("rebound.test", 403),
        ("localhost.rebound.test:8000", 403),
        ("127.0.0.1.rebound.test", 403),
    ],
)
def test_without_a_token_only_known_names_are_answered(host, status, named_api):
    assert named_api.post("top", json=TOP, headers={"Host": host}).status_code == status
    assert named_api.get("/", headers={"Host": host}).status_code == status


@pytest.fixture(scope="module")
def named_api(model_file):
    with serving(FileOrigin(model_file), Access(names=["shop.test"])) as api:
        yield api


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "192.0.2.1", "shop.test"])
def test_any_address_but_loopback_needs_a_token_or_its_waiver(host):
    with pytest.raises(InputError, match="--no-token"):
        Access.for_address(host, " ", False, ())
    assert Access.for_address(host, None, True, ()).token is None
    assert Access.for_address(host, f"{TOKEN}\n", False, ()).token == TOKEN.encode()
    with pytest.raises(InputError, match="at least 16"):
        Access.for_address(host, "secret", False, ())


def test_the_command_refuses_before_it_opens_anything(cli):
    # Without a model it could not come to bind, even if the check were broken.
    result = cli("serve", "--host", "0.0.0.0", check=False, env={"TENSORTIDE_TOKEN": ""})
    assert result.returncode == 1 and "TENSORTIDE_TOKEN" in result.stderr


def test_the_command_serves_those_with_the_token_and_stops_cleanly(launch, model_file):
    server = launch("serve", "--model", model_file, "--port", 0, env={"TENSORTIDE_TOKEN": TOKEN})
    api = Api(wait_until(lambda: re.search(r"http://\S+", server.output), running=[server])[0])
    assert api.get("/readyz").ok and api.get("/livez").ok
    for path in ("/", "/docs", "/openapi.json", "/metrics"):
        assert api.get(path).status_code == 401
        assert api.get(path, auth=("anyone", TOKEN)).ok
    for offered, status in ((TOKEN[:-1], 401), (f"{TOKEN}0", 401), ("é", 401), (TOKEN, 200)):
        reply = api.post("top", json=TOP, headers={"Authorization": f"Bearer {offered}"})
        assert reply.status_code == status
    counted = 'tensortide_requests_total{model="shop",route="/v1/top",status="401"} 3.0'
    assert counted in api.get("/metrics", auth=("", TOKEN)).text
    assert server.stop() == 0 and TOKEN not in server.output
