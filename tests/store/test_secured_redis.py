import subprocess
import traceback

import pytest
from redis import Redis

from support.manual import blocks
from support.shop import learn, shop_config, shop_rows
from support.states import assert_same_state, sample_state
from tensortide import Client, TensortideError
from tensortide.config.connections import RedisConfig
from tensortide.errors import StoreError
from tensortide.store import redis_store
from tensortide.store.redis_store import RedisStore
from tensortide_services.dev.process import free_port

SECRET = "s3cr3t"


def refusal(action):
    """The error's message, once its whole traceback is known to hold no secret."""
    with pytest.raises(TensortideError) as caught:
        action()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.fixture
def secured(start_redis):
    """A server with the users that the manual sets up."""
    server = start_redis()
    admin = Redis.from_url(server.url)
    (rules,) = [b.text for b in blocks("storage.md") if b.text.startswith("ACL SETUSER")]
    for rule in rules.splitlines():
        admin.execute_command(*rule.replace("PASSWORD", SECRET).split())
    admin.config_set("requirepass", "another")
    return admin, lambda user, password=SECRET: RedisConfig(server.url, user, password)


def test_the_documented_users_can_do_their_work_and_no_more(secured, monkeypatch):
    _, login = secured
    store = RedisStore(login("shop-writer"), "shop")
    store.claim()
    state = learn(shop_config(retention=2), shop_rows(range(3)), after_window=store.commit)
    monkeypatch.setattr(redis_store, "_WORK_PER_STEP", 1)
    learn(shop_config(retention=2), shop_rows([3]), state, store.commit)

    client = Client(login("shop-reader"), "shop")
    assert client.status().version == 4
    assert client.rows("item", "pan0").shape == (1, 4)
    assert len(client.top("item", {"user": "cook1"}, exclude_seen=True).ids) == 10
    assert "refused" in refusal(RedisStore(login("shop-reader"), "shop").claim)
    assert "refused" in refusal(Client(login("shop-reader"), "other").status)
    assert "refused the login" in refusal(Client(login("shop-reader", SECRET * 2), "shop").status)
    assert "refused the login" in refusal(Client(login(None, None), "shop").status)


@pytest.mark.parametrize("command", ["set", "setrange", "del", "rpush", "ltrim", "hset"])
def test_a_missing_permission_never_leaves_half_a_commit(secured, command):
    admin, login = secured
    store, state = RedisStore(login("shop-writer"), "shop"), sample_state()
    store.claim()
    store.commit(state)
    admin.execute_command("ACL", "SETUSER", "shop-writer", f"-{command}")
    with pytest.raises(StoreError, match=f"not allow this user {command.upper()} "):
        store.commit(sample_state(rows=10))
    assert_same_state(store.load(), state)


def test_tls_with_certificates_on_both_sides(start_redis, tmp_path):
    certificate, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    files = {"tls-cert-file": certificate, "tls-key-file": key, "tls-ca-cert-file": certificate}
    start_redis({"tls-port": port, "requirepass": SECRET, **files})

    def open_store(host, query):
        return RedisStore(RedisConfig(f"rediss://:{SECRET}@{host}:{port}?{query}"), "shop")

    own = f"ssl_certfile={certificate}&ssl_keyfile={key}"
    store = open_store("127.0.0.1", f"{own}&ssl_ca_certs={certificate}")
    store.claim()
    store.commit(sample_state())
    assert_same_state(store.load(), sample_state())
    assert "certificate verify failed" in refusal(open_store("127.0.0.1", own).head)
    assert "mismatch" in refusal(open_store("localhost", f"{own}&ssl_ca_certs={certificate}").head)
    assert "No such file" in refusal(open_store("127.0.0.1", f"ssl_ca_certs={tmp_path}/no").head)


@pytest.mark.parametrize(
    "url",
    [
        "redis://user:{secret}@127.0.0.1:{port}",
        "redis://127.0.0.1:{port}?password={secret}",
        "redis://user:{secret}/x@127.0.0.1:{port}",
        "redis://user:{secret}#@127.0.0.1:{port}",
        "redis://user:{secret}@127.0.0.1:{port}?pasword={secret}",
        "redis://user:{secret}@127.0.0.1:{port}?socket_timeout={secret}",
        "user:{secret}@127.0.0.1:{port}",
    ],
)
def test_no_error_shows_the_password(url, start_redis):
    server = start_redis({"requirepass": "another"})
    url = url.format(secret=SECRET, port=server.port)
    assert "Redis" in refusal(lambda: Client(url, "shop").status())
    server.kill()
    assert "Redis" in refusal(lambda: Client(url, "shop").status())


def test_a_configuration_prints_without_its_password():
    assert SECRET not in repr(shop_config(url=f"redis://:{SECRET}@127.0.0.1:1"))
