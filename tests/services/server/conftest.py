import uuid
from copy import deepcopy

import pytest

from support.serving import serving
from support.shop import learn, shop_config, shop_rows
from tensortide.query.held_parts import HeldWhole
from tensortide.store.model_file import save_model
from tensortide.store.redis_store import RedisStore
from tensortide_services.server.origins import FileOrigin, RedisOrigin

# The shop has fewer users than items, but more than half as many.
LIMITS = {"users in Redis": HeldWhole(10, 0), "histories in Redis": HeldWhole(entries=0)}


def config_of(name="shop", url="redis://127.0.0.1:1"):
    return shop_config(name, url, modes=["user", "item", "city"], seen=["user", "item", "city"])


class Shop:
    """A model in Redis that the test can teach further days."""

    def __init__(self, url, state):
        self.config, self.state = config_of(f"test-{uuid.uuid4().hex[:12]}", url), deepcopy(state)
        self.store = RedisStore(self.config.redis, self.config.name)
        self.store.claim()
        self.store.commit(self.state)

    def learn(self, rows):
        learn(self.config, rows, self.state, self.store.commit)

    def origin(self, layout="users in Redis"):
        return RedisOrigin(self.config.redis, self.config.name, 30, LIMITS.get(layout))


@pytest.fixture(scope="session")
def state():
    rush = {"user": "cook1", "item": "boot7", "city": "city0", "stars": 1.0, "day": "2024-01-27"}
    return learn(config_of(), shop_rows(range(28)) + [rush] * 300)


@pytest.fixture(scope="session")
def model_file(state, tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "shop.npz"
    save_model(state, path)
    return path


@pytest.fixture(scope="session")
def open_shop(state):
    return lambda url: Shop(url, state)


@pytest.fixture(scope="module")
def api(open_shop, redis_url):
    with serving(open_shop(redis_url).origin()) as api:
        yield api


@pytest.fixture(scope="module", params=[*LIMITS, "all held", "file"])
def any_api(request, open_shop, redis_url, model_file):
    is_file = request.param == "file"
    origin = FileOrigin(model_file) if is_file else open_shop(redis_url).origin(request.param)
    with serving(origin) as api:
        yield api
