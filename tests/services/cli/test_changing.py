import json

import polars as pl
import pytest

from support.shop import shop_config, shop_rows
from tensortide import EventModel
from tensortide.errors import InputError
from tensortide.store.model_file import load_model
from tensortide.store.redis_store import RedisStore
from tensortide.stream import Stream


def test_a_file_is_resized_in_place_and_goes_on_under_either_rank(cli, tmp_path):
    path = tmp_path / "shop.npz"
    EventModel(["user", "item"], "day", "1d", rank=4).learn(pl.DataFrame(shop_rows(range(5)))).save(
        path
    )
    status = json.loads(cli("resize", "--rank", 2, "--model", path, "--json").stdout)
    assert status["settings"]["rank"] == 2
    for rank in (4, 2):
        assert Stream(shop_config(model={"rank": rank}), load_model(path)).model.settings.rank == 2
    with pytest.raises(InputError, match="tensortide resize"):
        Stream(shop_config(model={"rank": 3}), load_model(path))
    before = path.read_bytes()
    assert "rank" in cli("resize", "--rank", 0, "--model", path, check=False).stderr
    assert path.read_bytes() == before


def test_a_request_for_a_missing_model_leaves_nothing_in_redis(cli, tmp_path, redis_url, name):
    path = tmp_path / "shop.toml"
    path.write_text(
        f'name = "{name}"\nredis.url = "{redis_url}"\n'
        'events = { modes = ["user", "item"], time = "day", window = "1d" }'
    )
    assert "holds no model" in cli("erase", "user", "7", "--config", path, check=False).stderr
    connection = RedisStore(shop_config(name, redis_url).redis, name).connection
    assert connection.redis.keys(f"{connection.prefix}*") == []
