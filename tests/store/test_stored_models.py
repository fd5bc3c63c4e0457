import numpy as np
import pytest

from support.shop import learn, shop_rows
from support.states import assert_same_state
from support.stored_models import (
    CELLS,
    DAYS,
    FAMILIES,
    FOLDER,
    FORMATS,
    family_config,
    load_fixture,
)
from tensortide import Client
from tensortide.query import view
from tensortide.state.bounds import bounds
from tensortide.state.schema.ranking import EXTENT
from tensortide.store.model_file import load_model, save_model
from tensortide.store.redis_store import RedisStore


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("format_version", FORMATS)
def test_a_model_from_any_release_opens_and_goes_on(format_version, family, name, redis_url):
    folder = FOLDER / f"format-{format_version}"
    config = family_config(family, name, redis_url)
    store = RedisStore(config.redis, name)
    predicted = load_fixture(store.connection, family, format_version)
    served = Client(redis_url, name)
    for client in (served, Client.from_file(folder / f"{family}.npz")):
        np.testing.assert_allclose(client.predict(CELLS).values, predicted, rtol=1e-5)

    rows = shop_rows(range(DAYS, DAYS + 3))
    learn(config, rows, store.claim(), store.commit)
    assert_same_state(store.load(), learn(config, rows, load_model(folder / f"{family}.npz")))
    assert served.status().windows == DAYS + 3
    assert EXTENT.get(store.load()).newest == DAYS + 2
    assert np.isfinite(served.predict(CELLS).values).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_resumes_exactly_from_redis_and_from_a_file(family, name, redis_url, tmp_path):
    config = family_config(family, name, redis_url)
    store = RedisStore(config.redis, name)
    for days in (range(2), range(2, 15), range(15, 20)):
        learn(config, shop_rows(days), store.claim(), store.commit)
    save_model(store.load(), tmp_path / "model.npz")
    resumed = learn(config, shop_rows(range(20, 24)), load_model(tmp_path / "model.npz"))
    assert_same_state(resumed, learn(config, shop_rows(range(24))))


def test_the_ends_of_a_scale_survive_migration(name, redis_url):
    assert bounds(load_model(FOLDER / "format-1" / "completion.npz")) == (1, 5)
    store = RedisStore(family_config("completion", name, redis_url).redis, name)
    load_fixture(store.connection, "completion")
    store.claim()
    assert bounds(store.load(view.PARTS)) == (1, 5)
