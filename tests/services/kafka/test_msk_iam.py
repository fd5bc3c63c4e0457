"""Signing needs no network, so made-up credentials do. The broker is a socket of the test's."""

import base64
import os
import socket
import time

import msgspec
import pytest

from support.events import configure
from tensortide.errors import InputError
from tensortide_services.kafka.clients import new_admin, new_consumer, new_producer
from tensortide_services.kafka.msk_iam import with_iam_login

signer = pytest.importorskip("aws_msk_iam_sasl_signer.MSKAuthTokenProvider")

LOGIN = {"sasl.mechanism": "AWS_MSK_IAM", "bootstrap.servers": "127.0.0.1"}


@pytest.fixture(autouse=True)
def made_up_credentials(monkeypatch):
    for variable in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")


def test_the_token_is_signed_for_the_brokers_region():
    servers = "b-1.example.c2.kafka.eu-west-3.amazonaws.com:9098"
    settings = with_iam_login(LOGIN | {"bootstrap.servers": servers})
    assert (settings["security.protocol"], settings["sasl.mechanism"]) == (
        "SASL_SSL",
        "OAUTHBEARER",
    )
    token, expiry = settings["oauth_cb"](None)
    url = base64.urlsafe_b64decode(token + "==").decode()
    assert "MADEUP" in url and "eu-west-3%2Fkafka-cluster" in url
    assert 0 < expiry - time.time() < 1000


def test_an_unknown_region_is_asked_for():
    with pytest.raises(InputError, match="set AWS_REGION"):
        with_iam_login(LOGIN)


@pytest.mark.parametrize(
    "create", [new_admin, lambda c: new_producer(c, {}), lambda c: new_consumer(c, "group")]
)
def test_each_kind_of_client_asks_the_signer(create, monkeypatch):
    regions, sign = [], signer.generate_auth_token
    monkeypatch.setattr(signer, "generate_auth_token", lambda r: regions.append(r) or sign(r))
    monkeypatch.setenv("AWS_REGION", "us-east-2")
    with socket.create_server(("127.0.0.1", 0)) as broker:
        table = LOGIN | {"bootstrap.servers": f"127.0.0.1:{broker.getsockname()[1]}"}
        with create(msgspec.structs.replace(configure(), kafka=table)):
            assert regions == ["us-east-2"]
